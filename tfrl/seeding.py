"""Random streams that one run seed fixes, and that a checkpoint resumes."""

import contextlib
import contextvars
import functools
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl import replicas
from tfrl.scopes import holding
from tfrl.state import Stateful, parts_of


def derive_seed(seed: int, name: str) -> int:
    """A 62-bit seed for one named use of `seed`, independent of its other uses."""
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be a whole number, at least 0; got {seed!r}")
    return int(np.random.SeedSequence(int(seed), spawn_key=tuple(name.encode())).generate_state(1, np.uint64)[0]) >> 2


@contextlib.contextmanager
def seeded_layers(seed: int, name: str = "weights") -> Iterator[None]:
    """Fixes the weights of Keras layers made inside. Keras seeds each initializer from Python's generator."""
    outer = random.getstate()
    random.seed(derive_seed(seed, name))
    try:
        yield
    finally:
        random.setstate(outer)


def without_python_draws[Method: Callable[..., Any]](method: Method) -> Method:
    """Refuses to trace a method that draws from NumPy or Python: compiled, it would repeat that draw for ever."""

    def positions(owner: Any) -> bytes:
        own = parts_of(owner, np.random.Generator | np.random.RandomState | random.Random)
        return pickle.dumps((own, np.random.get_state(), random.getstate()))

    @functools.wraps(method)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly() or replicas.current().count > 1:  # Other replicas' threads may be drawing.
            return method(self, *args, **kwargs)
        before, count, result = positions(self), len(self.variables), method(self, *args, **kwargs)
        if positions(self) != before and len(self.variables) == count:  # Keras draws to build a layer.
            raise ValueError(
                f"{type(self).__name__} draws from NumPy or Python's random, which compiled code would do only once: "
                "draw from a RandomStream, such as the `random` that tfrl gives an environment"
            )
        return result

    return checked  # type: ignore[return-value]


_unseeded = contextvars.ContextVar("unseeded", default=False)


def unseeded() -> contextlib.AbstractContextManager[None]:
    """Streams traced inside draw afresh in every process. A saved position would repeat in each that loads it."""
    return holding(_unseeded, True)


class RandomStream(Stateful):
    """A stretch of SplitMix64 (Steele, Lea and Flood, 2014) that begins where `seed` and `name` say.

    Draw number n is a hash of n, in a few elementwise integer ops. XLA fuses them into the op that uses the draw, so
    there is no sampling kernel to amortise, and the numbers are the same eagerly, in a graph and under XLA.
    """

    def __init__(self, seed: int, name: str, position: tf.Variable | None = None, shared: bool = False) -> None:
        """A Keras layer passes an int64 weight as `position`, so that the stream is saved with its other weights.

        Each replica of a run gets a stream of its own, unless it is `shared`.
        """
        index = replicas.current().index
        self._name = name if shared or not index else f"{name} of replica {index}"
        self._position = tf.Variable(0, dtype=tf.int64, trainable=False) if position is None else position
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._position.assign(derive_seed(seed, self._name))

    def uniform(self, shape: Any, low: Any = 0.0, high: Any = 1.0) -> tf.Tensor:
        """float32 in [low, high)."""
        unit = tf.cast(self._bits(shape, 24), tf.float32) * 2.0**-24
        return tf.cast(low, tf.float32) + unit * (tf.cast(high, tf.float32) - tf.cast(low, tf.float32))

    def normal(self, shape: Any) -> tf.Tensor:
        """float32 from the standard normal, by inverting its distribution function. Draws reach ±5.4."""
        centred = tf.cast(2 * self._bits(shape, 24) + (1 - 2**24), tf.float32) * 2.0**-24  # Strictly inside ±1.
        return 2**0.5 * tf.math.erfinv(centred)

    def integers(self, shape: Any, bound: Any) -> tf.Tensor:
        """int64 in [0, bound)."""
        return self._bits(shape, 63) % tf.cast(bound, tf.int64)

    def shuffles(self, count: int, size: Any) -> tf.Tensor:
        """int32 [count, size]: each row is 0 to size − 1 in a random order."""
        return tf.argsort(tf.cast(self._bits([count, size], 31), tf.int32), stable=True)

    def seed(self) -> tf.Tensor:
        """A fresh seed for a `tf.random.stateless_*` op or a TensorFlow Probability sampler."""
        return tf.cast(self._bits([2], 31), tf.int32)

    def _bits(self, shape: Any, width: int) -> tf.Tensor:
        if _unseeded.get():  # Only the raw op, with both seeds 0, ignores `tf.random.set_seed`.
            low, high = tf.constant(0, tf.int64), tf.constant(min(2**width, tf.int64.max), tf.int64)
            return tf.raw_ops.RandomUniformInt(shape=shape, minval=low, maxval=high, seed=0, seed2=0)
        size = tf.cast(tf.reduce_prod(tf.cast(shape, tf.int32)), tf.int64)
        index = self._position + tf.reshape(tf.range(size), shape)
        self._position.assign_add(size)
        bits = tf.cast(index, tf.uint64) * np.uint64(0x9E3779B97F4A7C15)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
            bits = tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, np.uint64(shift))) * np.uint64(factor)
        return tf.cast(tf.bitwise.right_shift(bits, np.uint64(64 - width)), tf.int64)
