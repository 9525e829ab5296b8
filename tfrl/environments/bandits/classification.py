"""A table of labelled rows as a bandit: see a row, pick an arm, and be paid by its label."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.changes import ChangeLog
from tfrl.environments.bandits.base import EnvironmentDynamics, NonStationaryStochasticEnvironment, arms_spec
from tfrl.environments.bandits.distributions import checked_shape, draw
from tfrl.faults import check_counts


class _ClassificationDynamics(EnvironmentDynamics):
    def __init__(
        self, features: np.ndarray, labels: np.ndarray, table: Any, batch_size: int, shift_interval: int | None
    ) -> None:
        self._features, self._labels, self._shift_interval = tf.constant(features), tf.constant(labels), shift_interval
        self._table, self._means = table, table if tf.is_tensor(table) else table.mean()
        self.batch_size, self.observation_spec = batch_size, tf.TensorSpec(features.shape[1:], features.dtype)
        self.action_spec = arms_spec(self._means.shape[1])
        self._shown, self._paid = (tf.Variable(tf.zeros([batch_size], tf.int64), trainable=False) for _ in range(2))
        self.changes: ChangeLog = ChangeLog()

    def observation(self, t: tf.Tensor) -> tf.Tensor:
        rows = self.random.integers([self.batch_size], self._labels.shape[0])
        self._shown.assign(tf.gather(self._labels, rows))
        return tf.gather(self._features, rows)

    def reward(self, observation: tf.Tensor, t: tf.Tensor) -> tf.Tensor:
        shift = 0
        if self._shift_interval is not None:
            shift = t // self._shift_interval
            shifted = (t > 0) & (shift > (t - self.batch_size) // self._shift_interval)
            tf.cond(shifted, lambda: self.changes.record(t, t), lambda: None)
        self._paid.assign((self._shown + shift) % self._means.shape[0])
        if tf.is_tensor(self._table):
            return self.expected_reward(observation)
        tables = tf.cast(draw(self._table, self.random, [self.batch_size]), tf.float32)
        return tf.gather(tables, self._paid.value(), batch_dims=1)

    def expected_reward(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._means, self._paid), tf.float32)


class ClassificationBanditEnvironment(NonStationaryStochasticEnvironment):
    """Shows rows drawn with replacement.

    Args:
        features: Numbers, a row for each example.
        labels: Each row's class, from 0.
        reward_table: What each arm pays for each class, [classes, arms]: numbers, or a TensorFlow Probability
            distribution that has a mean. The default has an arm for each class, and pays 1 for the right one.
        shift_interval: If given, every label moves on to the next class after each that many decisions.
        batch_size: Decisions in a step.
        seed: Fixes the rows and the rewards.
    """

    def __init__(
        self,
        features: Any,
        labels: Any,
        reward_table: Any = None,
        shift_interval: int | None = None,
        batch_size: int = 1,
        seed: int = 0,
    ) -> None:
        features, labels = np.asarray(features), np.asarray(labels)
        check_counts(1, batch_size=batch_size, shift_interval=1 if shift_interval is None else shift_interval)
        if features.dtype.kind not in "biuf" or features.ndim < 2 or not features.size:
            raise ValueError(f"features must be numbers [rows, ...]; got {features.dtype} {list(features.shape)}")
        if labels.dtype.kind not in "biu" or labels.shape != features.shape[:1]:
            raise ValueError(f"labels must be integers [{len(features)}]; got {labels.dtype} {list(labels.shape)}")
        if len(bad := np.argwhere(~np.isfinite(features))):
            raise ValueError(f"features has NaN or infinity in row {bad[0, 0]}")
        labels = labels.astype(np.int64)
        if hasattr(reward_table, "event_shape"):
            shape = checked_shape(reward_table, "reward_table", "CA", [None, None])
        else:
            reward_table = tf.constant(np.float32(np.eye(labels.max() + 1) if reward_table is None else reward_table))
            if len(shape := reward_table.shape.as_list()) != 2:
                raise ValueError(f"reward_table must have shape [classes, arms]; got {shape}")
            if not np.isfinite(reward_table).all():
                raise ValueError("reward_table has NaN or infinity")
        if labels.min() < 0 or labels.max() >= shape[0]:
            raise ValueError(f"labels must lie from 0 to {shape[0] - 1}; got {labels.min()} to {labels.max()}")
        super().__init__(_ClassificationDynamics(features, labels, reward_table, batch_size, shift_interval), seed)
