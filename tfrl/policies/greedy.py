"""Policies on a discrete Q-function."""

import copy
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.faults import check_finite, check_fractions
from tfrl.policies.base import Policy, in_few_sizes
from tfrl.seeding import RandomStream
from tfrl.trajectories import PolicyStep, TimeStep, count

Schedule = Callable[[tf.Tensor], Any]


class GreedyPolicy(Policy):
    """Takes the action of highest expected value, and the lowest of those that tie."""

    def __init__(self, time_step_spec: TimeStep, action_spec: specs.BoundedTensorSpec, q_network: keras.Layer) -> None:
        super().__init__(time_step_spec, action_spec)
        self._q_network = q_network

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        check_finite(observation, "observation")  # A ReLU can turn NaN into 0, and so into a plausible action.
        output = in_few_sizes(lambda rows: self._q_network(rows, training=False), observation)
        check_finite(output.q_value, "q_values")
        action = tf.cast(tf.argmax(output.q_value, axis=-1), self.action_spec.dtype) + self.action_spec.minimum
        quantiles = {"quantiles": output.quantiles} if tf.is_tensor(output.quantiles) else {}
        return {"action": action, "q_values": output.q_value, **quantiles}

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return PolicyStep(self.serve(time_step.observation)["action"], policy_state)


class EpsilonGreedyPolicy(Policy):
    """With probability ε a uniform action, and otherwise `policy`'s.

    `epsilon` is a number, or a schedule (any Keras one) of the environment steps that this policy has acted on.
    """

    def __init__(self, policy: Policy, epsilon: float | Schedule, seed: int = 0) -> None:
        super().__init__(policy.time_step_spec, policy.action_spec, policy.policy_state_spec, policy.info_spec)
        if isinstance(epsilon, type) or not callable(epsilon):
            check_fractions(epsilon=epsilon)
        if isinstance(start := getattr(epsilon, "initial_learning_rate", None), int):
            epsilon = copy.copy(epsilon)  # Keras would compute the whole schedule in that type, and 0.05 would be 0.
            vars(epsilon)["initial_learning_rate"] = float(start)
        self._policy, self._epsilon = policy, epsilon
        self._n_actions = specs.action_count(policy.action_spec, "EpsilonGreedyPolicy")
        self._random = RandomStream(seed, "exploration")
        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def epsilon(self) -> tf.Tensor:
        return tf.cast(self._epsilon(self._steps.value()) if callable(self._epsilon) else self._epsilon, tf.float32)

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._policy.action(time_step, policy_state)
        batch = tf.shape(step.action)
        explores = self._random.uniform(batch) < self.epsilon
        uniform = tf.cast(self._random.integers(batch, self._n_actions), step.action.dtype) + self.action_spec.minimum
        self._steps.assign_add(count(~time_step.is_last()))
        return step._replace(action=tf.where(explores, uniform, step.action))
