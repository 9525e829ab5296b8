"""Running means and variances, to bring a network's inputs or targets to one scale."""

from typing import Any

import tensorflow as tf

from tfrl import replicas
from tfrl.state import Stateful

_FARTHEST = 10.0  # Standard deviations. A feature that was constant so far would otherwise be huge once it moves.


class Normalizer(Stateful):
    """The moments of every row that `update` has seen. Before the first, the mean is 0 and the deviation 1."""

    def __init__(self, shape: Any = ()) -> None:
        self._sum = replicas.current().sum
        self._count = tf.Variable(0, dtype=tf.float64, trainable=False)
        self.mean = tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
        self.variance = tf.Variable(tf.ones(shape, tf.float64), trainable=False)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        """Standard scores as float32, within ±10."""
        if x.dtype == tf.float64:
            centred = tf.cast(x - self.mean, tf.float32)
        else:  # The mean in two parts is as exact, and LiteRT has no float64.
            coarse = tf.cast(self.mean, tf.float32)
            centred = tf.cast(x, tf.float32) - coarse - tf.cast(self.mean - tf.cast(coarse, tf.float64), tf.float32)
        return tf.clip_by_value(centred / tf.cast(self._deviation(), tf.float32), -_FARTHEST, _FARTHEST)

    def inverse(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.mean + self._deviation() * tf.cast(scores, tf.float64), tf.float32)

    def update(self, x: tf.Tensor, weight: tf.Tensor) -> None:
        """Takes in the rows of `x` with their `weight` [B], by the rule of Chan, Golub and LeVeque (1979)."""
        x, weight = tf.cast(x, tf.float64), tf.reshape(tf.cast(weight, tf.float64), [-1] + [1] * (x.shape.rank - 1))
        count = self._count + self._sum(tf.reduce_sum(weight))
        share = tf.math.divide_no_nan(weight, count)
        shift = self._sum(tf.reduce_sum(share * (x - self.mean), axis=0))
        old = tf.where(count > 0, self._count / count, 1) * (self.variance + shift * shift)
        variance = old + self._sum(tf.reduce_sum(share * tf.square(x - self.mean - shift), axis=0))
        sound = tf.reduce_all(tf.math.is_finite(variance))  # A batch with a NaN is reported, and leaves no trace here.
        for variable, value in ((self.variance, variance), (self.mean, self.mean + shift), (self._count, count)):
            variable.assign(tf.where(sound, value, variable))

    def _deviation(self) -> tf.Tensor:
        return tf.sqrt(self.variance) + 1e-8


class ObservationNormalizer(Stateful):
    """A `Normalizer` for each floating-point part of an observation. Integers, images among them, pass as they are."""

    def __init__(self, spec: Any) -> None:
        self.parts = [Normalizer(leaf.shape) if leaf.dtype.is_floating else None for leaf in tf.nest.flatten(spec)]

    def __call__(self, observation: Any) -> Any:
        leaves = zip(self.parts, tf.nest.flatten(observation), strict=True)
        return tf.nest.pack_sequence_as(observation, [part(leaf) if part else leaf for part, leaf in leaves])

    def update(self, observation: Any, weight: tf.Tensor) -> None:
        for part, leaf in zip(self.parts, tf.nest.flatten(observation), strict=True):
            if part:
                part.update(leaf, weight)
