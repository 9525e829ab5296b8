"""A table whose small fields lie side by side, so that reading a row misses the cache once, and not once a field."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfrl.state import Slots, Stateful

_WORD = tf.uint32
_SMALL_BYTES = 64  # One line of the cache.


class PackedRows(Stateful):
    """`rows` nests of tensors. The small ones share a variable, whose name lists them: a checkpoint checks it."""

    def __init__(self, spec: Any, rows: int) -> None:
        self._spec, self._widths = spec, [_words(leaf) for leaf in tf.nest.flatten(spec)]
        self._layout = " ".join(
            f"{'.'.join(map(str, path))}:{leaf.dtype.name}{leaf.shape.as_list()}"
            for path, leaf in keras.tree.flatten_with_path(spec)
            if _words(leaf)
        )
        self._joined = Slots({self._layout: tf.TensorSpec([sum(self._widths)], _WORD)}, rows)
        self._apart = Slots(self._without_small(spec), rows)

    def read(self, rows: tf.Tensor) -> Any:
        parts = tf.split(self._joined.read(rows)[self._layout], self._widths, axis=-1)
        apart = iter(tf.nest.flatten(self._apart.read(rows)))
        fields = zip(parts, tf.nest.flatten(self._spec), strict=True)
        return tf.nest.pack_sequence_as(self._spec, [_unpacked(*f) if _words(f[1]) else next(apart) for f in fields])

    def write(self, values: Any, rows: tf.Tensor) -> None:
        fields = zip(tf.nest.flatten(values), self._widths, strict=True)
        words = [tf.reshape(tf.bitcast(x, _WORD), [-1, width]) for x, width in fields if width]
        self._joined.write({self._layout: tf.concat(words, axis=1)}, rows)
        self._apart.write(self._without_small(values), rows)

    def _without_small(self, nest: Any) -> Any:
        fields = zip(tf.nest.flatten(nest), self._widths, strict=True)
        return tf.nest.pack_sequence_as(self._spec, [() if width else x for x, width in fields])


def _words(leaf: tf.TensorSpec) -> int:
    """What a field takes of the joined row: 0 if it is kept apart."""
    size = math.prod(leaf.shape) * leaf.dtype.size
    whole = (leaf.dtype.is_floating or leaf.dtype.is_integer) and leaf.dtype.size >= _WORD.size
    return size // _WORD.size if whole and size <= _SMALL_BYTES else 0


def _unpacked(words: tf.Tensor, leaf: tf.TensorSpec) -> tf.Tensor:
    halves = [2] if leaf.dtype.size > _WORD.size else []
    return tf.bitcast(tf.reshape(words, [*tf.unstack(tf.shape(words))[:-1], *leaf.shape, *halves]), leaf.dtype)
