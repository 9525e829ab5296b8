"""Worlds that pay x·W + b, and change W by jumps or by drift. Axes: B batch, D features, A arms."""

import abc
from typing import Any

import tensorflow as tf

from tfrl.changes import ChangeLog
from tfrl.environments.bandits.base import EnvironmentDynamics, NonStationaryStochasticEnvironment, arms_spec
from tfrl.environments.bandits.distributions import Distribution, checked_shape, draw, draw_shape
from tfrl.faults import check
from tfrl.ops.products import matmul

_FOREVER = 2.0**60  # An interval longer than this, infinity included, is cut to it, to fit in int64.


class _LinearDynamics(EnvironmentDynamics):
    def __init__(
        self,
        contexts: Distribution,
        weights: Distribution,
        offsets: Distribution,
        noise: Distribution | None,
        seed: int,
    ) -> None:
        self.batch_size, features = checked_shape(contexts, "observation_distribution", "BD", [None, None])
        _, arms = checked_shape(weights, "observation_to_reward_distribution", "DA", [features, None], tf.float32)
        checked_shape(offsets, "additive_reward_distribution", "A", [arms], tf.float32)
        if noise is not None:
            axes = "A" if len(draw_shape(noise, "noise_distribution")) else ""
            checked_shape(noise, "noise_distribution", axes, [arms] * len(axes), tf.float32)
            self._noise_draws = [self.batch_size] if axes else [self.batch_size, arms]
        self.observation_spec, self.action_spec = tf.TensorSpec([features], contexts.dtype), arms_spec(arms)
        self._contexts, self._new_weights, self._new_offsets, self._noise = contexts, weights, offsets, noise
        self.seed = seed
        self.weights = tf.Variable(draw(weights, self.shared_random), trainable=False)
        self.offsets = tf.Variable(draw(offsets, self.shared_random), trainable=False)

    def observation(self, t: tf.Tensor) -> tf.Tensor:
        return draw(self._contexts, self.random)

    def reward(self, observation: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
        self._move_to(tf.cast(t, tf.int64))
        expected, noise = self.expected_reward(observation), self._noise
        return expected if noise is None else expected + draw(noise, self.random, self._noise_draws)

    def expected_reward(self, observation: tf.Tensor) -> tf.Tensor:
        return matmul(tf.cast(observation, tf.float32), self.weights.value()) + self.offsets

    @abc.abstractmethod
    def _move_to(self, t: tf.Tensor) -> None: ...


class PiecewiseStationaryDynamics(_LinearDynamics):
    """W and b hold for an interval, and are then drawn again.

    Args:
        observation_distribution: Contexts, [B,D].
        interval_distribution: A scalar: the decisions in an interval. Draws are rounded down, to no less than 1.
        observation_to_reward_distribution: W, float32 [D,A].
        additive_reward_distribution: b, float32 [A].
        noise_distribution: Added to every reward: a float32 scalar or [A].
        seed: Fixes every draw.
    """

    def __init__(
        self,
        observation_distribution: Distribution,
        interval_distribution: Distribution,
        observation_to_reward_distribution: Distribution,
        additive_reward_distribution: Distribution,
        noise_distribution: Distribution | None = None,
        seed: int = 0,
    ) -> None:
        checked_shape(interval_distribution, "interval_distribution", "", [])
        linear = observation_to_reward_distribution, additive_reward_distribution, noise_distribution
        super().__init__(observation_distribution, *linear, seed)
        self._intervals = interval_distribution
        self.interval_end = tf.Variable(self._interval(), trainable=False)
        self.changes: ChangeLog = ChangeLog()

    def _move_to(self, t: tf.Tensor) -> None:
        def begin_piece() -> None:
            (end,) = tf.while_loop(
                lambda end: end <= t, lambda end: [end + self._interval()], [self.interval_end.value()]
            )
            self.interval_end.assign(end)
            self.weights.assign(draw(self._new_weights, self.shared_random))
            self.offsets.assign(draw(self._new_offsets, self.shared_random))
            self.changes.record(t, t)

        tf.cond(t >= self.interval_end, begin_piece, lambda: None)

    def _interval(self) -> tf.Tensor:
        length = tf.cast(draw(self._intervals, self.shared_random), tf.float64)
        check(~tf.math.is_nan(length), "interval_distribution drew NaN")
        return tf.maximum(tf.cast(tf.clip_by_value(length, 1, _FOREVER), tf.int64), 1)


class PiecewiseStochasticEnvironment(NonStationaryStochasticEnvironment):
    """The environment of `PiecewiseStationaryDynamics`, with the same arguments."""

    def __init__(
        self,
        observation_distribution: Distribution,
        interval_distribution: Distribution,
        observation_to_reward_distribution: Distribution,
        additive_reward_distribution: Distribution,
        noise_distribution: Distribution | None = None,
        seed: int = 0,
    ) -> None:
        linear = observation_to_reward_distribution, additive_reward_distribution, noise_distribution
        super().__init__(PiecewiseStationaryDynamics(observation_distribution, interval_distribution, *linear, seed))


class _DriftingDynamics(_LinearDynamics):
    def __init__(self, angles: Distribution, *linear: Any) -> None:
        checked_shape(angles, "drift_distribution", "", [])
        super().__init__(*linear)
        if self.weights.shape[0] < 2:
            raise ValueError("observation_distribution must have at least 2 features, for weights to turn; got 1")
        self._angles = angles

    def _move_to(self, t: tf.Tensor) -> None:
        first, second = tf.unstack(self.shared_random.normal([2, self.weights.shape[0], 1]))
        first = tf.math.l2_normalize(first)
        plane = tf.concat([first, tf.math.l2_normalize(second - first * tf.reduce_sum(first * second))], axis=1)
        angle = tf.cast(draw(self._angles, self.shared_random), tf.float32)
        cos, sin = tf.cos(angle), tf.sin(angle)
        turn = tf.stack([[cos - 1, -sin], [sin, cos - 1]])
        self.weights.assign_add(plane @ (turn @ tf.matmul(plane, self.weights, transpose_a=True)))


class DriftingLinearEnvironment(NonStationaryStochasticEnvironment):
    """At every step W turns in a random plane, by an angle in radians from the scalar `drift_distribution`.

    Each arm's weights keep their length, and b never changes. The other arguments are `PiecewiseStationaryDynamics`'.
    """

    def __init__(
        self,
        observation_distribution: Distribution,
        observation_to_reward_distribution: Distribution,
        drift_distribution: Distribution,
        additive_reward_distribution: Distribution,
        noise_distribution: Distribution | None = None,
        seed: int = 0,
    ) -> None:
        linear = observation_to_reward_distribution, additive_reward_distribution, noise_distribution
        super().__init__(_DriftingDynamics(drift_distribution, observation_distribution, *linear, seed))
