"""Finds the variables that an object holds, so that a checkpoint misses none."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf


class Stateful:
    """A part of a run. All its state is in variables that its constructor made."""

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return named_variables(self)


_HOLDERS = tf.Variable | tf.Module | keras.Variable | keras.Layer | keras.optimizers.Optimizer


def named_variables(root: Any) -> dict[str, tf.Variable]:
    """Every variable under `root`, once, named by its shortest path.

    The search enters containers, `Stateful`s, `tf.Module`s, Keras objects, and users' objects with a variable, module,
    layer or optimizer as an attribute. `tf.Module.variables` would not do: it misses Keras 3 layers, and
    `tf.train.Checkpoint` misses their seed state.
    """
    return parts_of(root, tf.Variable)


def parts_of(root: Any, kind: Any) -> dict[str, Any]:
    """Everything of that kind that the same search finds, by its path."""
    return {path: node for path, node in _search(root) if isinstance(node, kind)}


def layers_in(root: Any) -> list[keras.Layer]:
    """With those inside them."""
    return [inner for layer in parts_of(root, keras.Layer).values() for inner in layer._flatten_layers()]


def refresh_constants(root: Any) -> bool:
    """Keras' `Normalization` works from a copy of its variables, which restoring them leaves stale.

    Returns whether any copy changed, and so whether what was traced before is stale too.
    """
    layers = _normalizations(root)
    before = [(layer.mean, layer.variance) for layer in layers]
    for layer in layers:
        layer.finalize_state()
    return not all(np.array_equal(old, (x.mean, x.variance)) for old, x in zip(before, layers, strict=True))


class Constants:
    """Watches those copies under `root`, which `adapt` replaces too."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._seen: list[tuple[keras.Layer, Any]] | None = None

    def changed(self) -> bool:
        """Since it was last asked. The first time, they have."""
        if self._seen is not None and all(layer.mean is mean for layer, mean in self._seen):
            return False
        self._seen = [(layer, layer.mean) for layer in _normalizations(self._root)]
        return True


def refuse_unseen(root: Any) -> None:
    """Keras 3 leaves a layer's plain `tf.Variable` out of its weights, and so would training and checkpoints."""
    known = set(map(id, named_variables(root).values()))
    for layer in layers_in(root):
        helpers = parts_of(vars(layer), keras.Metric | keras.optimizers.Optimizer)  # Such as `compile` leaves.
        known |= set(map(id, named_variables(helpers).values()))
        for name, variable in named_variables(vars(layer)).items():
            if id(variable) not in known:
                raise ValueError(
                    f"{type(layer).__name__}'s {name} is not among its weights, so it would be neither trained nor "
                    "saved: make it with add_weight, and not as a tf.Variable. To draw random numbers, a layer "
                    "keeps a keras.random.SeedGenerator"
                )


def _normalizations(root: Any) -> list[keras.Layer]:
    return [layer for layer in layers_in(root) if isinstance(layer, keras.layers.Normalization) and layer.built]


def _search(root: Any) -> Iterator[tuple[str, Any]]:
    seen, queue = set(), collections.deque([("", root)])
    while queue:
        path, node = queue.popleft()
        node = node.value if isinstance(node, keras.Variable) else node
        if id(node) not in seen:
            seen.add(id(node))
            yield path.lstrip("/"), node
            queue.extend((f"{path}/{name}", child) for name, child in _children(node))


def _children(node: Any) -> list[tuple[Any, Any]]:
    if isinstance(node, keras.Layer | keras.optimizers.Optimizer | keras.Metric):
        return list(enumerate(node.variables))
    if isinstance(node, keras.random.SeedGenerator | tf.random.Generator):
        return [("state", node.state)]
    if isinstance(node, Stateful | tf.Module):
        node = vars(node)
    if isinstance(node, Mapping):
        return sorted(node.items(), key=lambda item: str(item[0]))
    if isinstance(node, list | tuple):
        return list(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    if type(node).__module__.partition(".")[0] not in ("builtins", "tfrl", "tensorflow", "keras"):
        attributes = dict(getattr(node, "__dict__", {}))
        if any(isinstance(part, _HOLDERS) for part in attributes.values()):
            return _children(attributes)
    return []


class Slots(Stateful):
    """Variables that hold a nest of tensors, each with `rows` in front of its spec's shape."""

    def __init__(self, spec: Any, rows: int) -> None:
        self._spec = spec
        self._values = tf.nest.map_structure(
            lambda leaf: tf.Variable(tf.zeros([rows, *leaf.shape], _stored_type(leaf.dtype)), trainable=False), spec
        )

    def read(self, rows: tf.Tensor | None = None) -> Any:
        """All rows, or those at the given indices."""
        return tf.nest.map_structure(
            lambda slot, leaf: tf.cast(slot.value() if rows is None else slot.sparse_read(rows), leaf.dtype),
            self._values,
            self._spec,
        )

    def write(self, values: Any, rows: tf.Tensor | None = None) -> None:
        tf.nest.assert_same_structure(self._values, values, check_types=False)
        for slot, value in zip(tf.nest.flatten(self._values), tf.nest.flatten(values), strict=True):
            value = tf.cast(value, slot.dtype)
            if rows is None:
                slot.assign(value)
            else:
                slot.scatter_update(tf.IndexedSlices(value, rows))


class FixedRows:
    """Like `Slots`, but filled from arrays for good. They are not state, so no checkpoint holds them."""

    def __init__(self, spec: Any, arrays: Any) -> None:
        self._spec, self._values = spec, tf.nest.map_structure(_shared, arrays)

    def read(self, rows: tf.Tensor) -> Any:
        return tf.nest.map_structure(lambda x, leaf: tf.cast(tf.gather(x, rows), leaf.dtype), self._values, self._spec)


def _shared(array: np.ndarray) -> tf.Tensor:
    """On a CPU, a tensor in the array's own memory, if that is aligned as TensorFlow needs."""
    usable = array.size and array.flags.c_contiguous and array.ctypes.data % 64 == 0
    return tf.identity(tf.experimental.dlpack.from_dlpack(array.__dlpack__()) if usable else array)


def _stored_type(dtype: tf.DType) -> tf.DType:
    # TensorFlow pins int32 variables to the host, which would cost a GPU a copy at every step.
    return tf.uint32 if dtype == tf.int32 else dtype
