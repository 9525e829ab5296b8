"""Arms that pay 0 or 1, with no context, and with means that jump."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.changes import ChangeLog
from tfrl.environments.bandits.base import EnvironmentDynamics, NonStationaryStochasticEnvironment, arms_spec
from tfrl.faults import check_counts
from tfrl.trajectories import count


class _BernoulliDynamics(EnvironmentDynamics):
    def __init__(self, means: np.ndarray, durations: np.ndarray, batch_size: int) -> None:
        self.batch_size, self.observation_spec = batch_size, tf.TensorSpec([1])
        self.action_spec = arms_spec(means.shape[1])
        self._means, self._ends = tf.constant(means), np.cumsum(durations)
        self._piece = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.changes: ChangeLog = ChangeLog()

    def observation(self, t: tf.Tensor) -> tf.Tensor:
        return tf.ones([self.batch_size, 1])

    def reward(self, observation: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
        piece = count(t % self._ends[-1] >= self._ends)
        tf.cond(piece != self._piece, lambda: self.changes.record(t, t), lambda: None)
        self._piece.assign(piece)
        means = self.expected_reward(observation)
        return tf.cast(self.random.uniform(means.shape) < means, tf.float32)

    def expected_reward(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.gather(self._means, self._piece) * tf.ones_like(observation, tf.float32)


class PiecewiseBernoulliEnvironment(NonStationaryStochasticEnvironment):
    """Goes through a table of means, and then through it again. The observation is always [1].

    Args:
        piece_means: A row of the arms' means for each piece.
        change_duration: The decisions in a piece: one number, or one for each.
        batch_size: Decisions in a step.
        seed: Fixes the rewards.
    """

    def __init__(
        self, piece_means: Any, change_duration: int | Sequence[int], batch_size: int = 1, seed: int = 0
    ) -> None:
        means, durations = np.asarray(piece_means, np.float32), np.asarray(change_duration)
        if means.ndim != 2 or not means.size:
            raise ValueError(f"piece_means must be a table [pieces, arms]; got shape {list(means.shape)}")
        if not np.all(inside := (means >= 0) & (means <= 1)):
            raise ValueError(f"piece_means must lie from 0 to 1; got {means[~inside][0]}")
        if durations.shape not in ((), means.shape[:1]):
            raise ValueError(f"change_duration must be one number or {len(means)}; got shape {list(durations.shape)}")
        check_counts(1, change_duration=durations.min().item())
        super().__init__(_BernoulliDynamics(means, np.broadcast_to(durations, len(means)), batch_size), seed)
