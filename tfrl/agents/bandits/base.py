"""What every bandit agent does before it learns: it checks the rows."""

import abc
from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents.base import Agent, LossInfo
from tfrl.faults import LARGEST, check, check_finite, is_fatal
from tfrl.functions import Graph, compiled_when_repeated
from tfrl.policies.bandit import BanditPolicy
from tfrl.policies.linear import LinearPolicy
from tfrl.trajectories import Trajectory


class BanditAgent[PolicyType: BanditPolicy](Agent):
    """Its one policy both explores and is exported. The loss is the squared error of its predictions on new rows."""

    on_policy = True
    policy: PolicyType

    def __init__(self, policy: PolicyType) -> None:
        super().__init__(policy, policy, train_sequence_length=1)
        self._row_spec = self.time_step_spec.observation, tf.TensorSpec([], tf.int32), tf.TensorSpec([], tf.float64)
        self._graph = Graph(self, self._counted, specs.batched(self._row_spec))

    @compiled_when_repeated
    def train(self, experience: Trajectory) -> LossInfo:
        """Learns from trajectories [B] or [B,T], as one update."""
        rows = experience.observation, experience.action, experience.reward
        between = experience.is_boundary() & ~experience.is_last()  # A bandit's own steps may go from LAST to LAST.
        sound = check(~tf.convert_to_tensor(between), "a bandit agent needs a bandit environment")
        if len(getattr(experience.reward, "shape", ())) == 2:
            rows = keras.tree.map_structure(lambda x: tf.reshape(x, tf.concat([[-1], tf.shape(x)[2:]], 0)), rows)
        return self._checked(*rows, sound)

    def learn(self, observation: Any, action: Any, reward: Any) -> LossInfo:
        """Learns from rows of what was seen, the arm shown, and that arm's reward, as one update.

        If any row is bad, the error names the cause and nothing is learned.
        """
        return self._checked(observation, action, reward, tf.constant(True))

    def _checked(self, observation: Any, action: Any, reward: Any, sound: tf.Tensor) -> LossInfo:
        observation = specs.conform(observation, self._row_spec[0], "observation")
        size = tf.nest.flatten(observation)[0].shape[0]
        arm = specs.conform(action, tf.TensorSpec([], tf.int64), "action", size) - int(self.action_spec.minimum)
        reward = specs.conform(reward, self._row_spec[2], "reward", size)
        if size == 0:
            raise ValueError("there are no rows to learn from")
        allowed = self.policy.contexts.allowed(observation)
        arms = tf.range(tf.shape(allowed, tf.int64)[1])
        last = self.action_spec.maximum if self.policy.contexts.arm_axis else "the last arm in per_arm"
        in_range = f"an action is out of range: expected {self.action_spec.minimum} to {last}"
        sound &= check(tf.reduce_any(arm[:, None] == arms, axis=1), in_range)
        sound &= check_finite(observation, "observation") & check_finite(reward, "reward")
        sound &= check(tf.abs(reward) <= LARGEST, f"a reward is beyond ±{LARGEST:g}")
        rows = observation, tf.cast(arm, tf.int32), reward
        sound &= self._check(*rows)
        if tf.executing_eagerly():
            return LossInfo(self._graph(*rows), {})
        if is_fatal():
            return LossInfo(self._counted(*rows), {})
        return LossInfo(tf.cond(sound, lambda: self._counted(*rows), lambda: tf.constant(float("nan"))), {})

    @abc.abstractmethod
    def _check(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        """Makes the checks that only this kind of agent needs, and returns whether they hold."""

    def _counted(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        predicted = self._learn(observation, arm, reward)
        self.train_step_counter.assign_add(1)
        return tf.cast(tf.reduce_mean(tf.square(reward - predicted)), tf.float32)

    @abc.abstractmethod
    def _learn(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        """Learns from sound rows, with arms counted from 0. Returns what it had predicted for them, float64 [B]."""


class FeatureAgent(BanditAgent[LinearPolicy]):
    """A bandit agent whose belief is linear in features."""

    def _rows(self, observation: Any, arm: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The features [B,D] that each arm was scored on, and the index [B] of the model that scored it."""
        inputs, model = self.policy.contexts.chosen(observation, arm)
        return self.policy.features(inputs), model

    def _check(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        return check(tf.abs(self._rows(observation, arm)[0]) <= LARGEST, f"a feature is NaN or beyond ±{LARGEST:g}")
