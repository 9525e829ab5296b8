"""Bandit policies first work out every arm's probability, and then draw from those, so a propensity is exact."""

import abc
import math
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl import specs
from tfrl.faults import check, check_finite, check_fractions
from tfrl.policies.base import Policy, in_few_sizes
from tfrl.policies.contexts import Contexts
from tfrl.seeding import RandomStream
from tfrl.trajectories import PolicyStep, TimeStep


class BanditInfo(NamedTuple):
    """The probability [B] with which each action was drawn, and every arm's predicted reward [B,A]."""

    propensity: Any
    predicted_rewards_mean: Any


class BanditPolicy(Policy):
    """With probability `exploration_floor` a uniform choice among the allowed arms, and otherwise the subclass's."""

    def __init__(self, time_step_spec: TimeStep, action_spec: Any, exploration_floor: float, seed: int) -> None:
        check_fractions(exploration_floor=exploration_floor)
        self.contexts = Contexts(specs.observation_of(time_step_spec), action_spec, "a bandit agent")
        info_spec = BanditInfo(tf.TensorSpec([]), tf.TensorSpec([self.contexts.arm_axis]))
        super().__init__(time_step_spec, action_spec, info_spec=info_spec)
        self._floor, self._random = exploration_floor, RandomStream(seed, "arms")

    def probabilities(self, observation: Any) -> tf.Tensor:
        """[B,A]: the chance of each arm. It depends on nothing but the model and that row's observation."""
        return self._distribution(specs.conform(observation, self.time_step_spec.observation, "observation"))[0]

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        """A row whose mask allows nothing gets the action one below the lowest arm, with propensity 0."""
        probabilities, means = self._distribution(observation)
        reached = tf.cumsum(probabilities, axis=1)
        draw = self._random.uniform(tf.shape(reached)[:1])[:, None] * reached[:, -1:]
        # Rounding may leave the draw past the last sum, but the arm is always one that has a chance.
        order = tf.range(tf.shape(reached)[1])
        arm = tf.reduce_max(tf.where((probabilities > 0) & (reached - probabilities <= draw), order, -1), axis=1)
        return {
            "action": tf.cast(arm, self.action_spec.dtype) + self.action_spec.minimum,
            "propensity": tf.reduce_sum(tf.where(order == arm[:, None], probabilities, 0.0), axis=1),
            "predicted_rewards_mean": means,
            "probabilities": probabilities,
        }

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        check(tf.reduce_any(self.contexts.allowed(time_step.observation), axis=1), "a mask allows no arm")
        served = self.serve(time_step.observation)
        return PolicyStep(served["action"], policy_state, BanditInfo(*(served[name] for name in BanditInfo._fields)))

    def _distribution(self, observation: Any) -> tuple[tf.Tensor, tf.Tensor]:
        check_finite(observation, "observation")
        allowed = self.contexts.allowed(observation)
        preferences, means = in_few_sizes(lambda rows: self._preferences(*rows), (observation, allowed))
        check_finite(means, "predicted_rewards_mean")
        if self._floor:
            preferences = (1 - self._floor) * preferences + self._floor * _shares(allowed)
        return preferences, tf.cast(means, tf.float32)

    @abc.abstractmethod
    def _preferences(self, observation: Any, allowed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each arm's probability before the floor, and its predicted mean: two [B,A]."""


class IndexPolicy(BanditPolicy):
    """Ignores the context, and plays the arm with the highest of the indices that its agent keeps up to date."""

    def __init__(
        self, time_step_spec: TimeStep, action_spec: Any, exploration_floor: float = 0.0, seed: int = 0
    ) -> None:
        super().__init__(time_step_spec, action_spec, exploration_floor, seed)
        self.indices, self.means = (tf.Variable(tf.zeros([self.contexts.n_arms]), trainable=False) for _ in range(2))

    def _preferences(self, observation: Any, allowed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return best_shares(self.indices[None], allowed), tf.broadcast_to(self.means, tf.shape(allowed))


def best_shares(scores: tf.Tensor, allowed: tf.Tensor) -> tf.Tensor:
    """Probability 1, shared equally among the allowed arms that tie for the top score along the last axis."""
    scores = tf.where(allowed, scores, tf.constant(-math.inf, scores.dtype))
    return _shares(allowed & (scores == tf.reduce_max(scores, axis=-1, keepdims=True)))


def _shares(mask: tf.Tensor) -> tf.Tensor:
    ones = tf.cast(mask, tf.float32)
    return ones / tf.maximum(tf.reduce_sum(ones, axis=-1, keepdims=True), 1.0)
