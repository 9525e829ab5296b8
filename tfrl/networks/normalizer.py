"""Running means and variances, to bring a network's inputs or targets to one scale."""

from collections.abc import Iterator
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
    """Normalises the floating-point parts of a batch of observations. Integers, images among them, pass as they are.

    Parts of one type share a `Normalizer`, since one for each of a dict's many keys would take long to compile.
    """

    def __init__(self, spec: Any) -> None:
        self._groups: dict[tf.DType, dict[int, tf.TensorShape]] = {}
        for place, leaf in enumerate(tf.nest.flatten(spec)):
            if leaf.dtype.is_floating:
                self._groups.setdefault(leaf.dtype, {})[place] = leaf.shape
        self.parts = [Normalizer([sum(_sizes(group))]) for group in self._groups.values()]

    def __call__(self, observation: Any) -> Any:
        leaves = tf.nest.flatten(observation)
        for part, group, rows in self._joined(observation):
            for (place, shape), scores in zip(group.items(), tf.split(part(rows), _sizes(group), axis=1), strict=True):
                leaves[place] = tf.reshape(scores, [-1, *shape])
        return tf.nest.pack_sequence_as(observation, leaves)

    def update(self, observation: Any, weight: tf.Tensor) -> None:
        for part, _, rows in self._joined(observation):
            part.update(rows, weight)

    def _joined(self, observation: Any) -> Iterator[tuple[Normalizer, dict[int, tf.TensorShape], tf.Tensor]]:
        leaves = tf.nest.flatten(observation)
        for part, (dtype, group) in zip(self.parts, self._groups.items(), strict=True):
            kind = tf.float32 if all(tf.float32 == leaves[at].dtype for at in group) else dtype  # As LiteRT gives them.
            yield part, group, tf.concat([_rows(tf.cast(leaves[at], kind), shape) for at, shape in group.items()], 1)


def _rows(leaf: tf.Tensor, shape: tf.TensorShape) -> tf.Tensor:
    leaf.shape.assert_is_compatible_with([None, *shape])
    return tf.reshape(leaf, [tf.shape(leaf)[0], shape.num_elements()])


def _sizes(group: dict[int, tf.TensorShape]) -> list[int]:
    return [shape.num_elements() for shape in group.values()]
