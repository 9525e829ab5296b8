"""Policies on a discrete Q-function."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfrl import replicas, specs
from tfrl.faults import check_finite, check_fractions
from tfrl.networks.q_functions import QFunctionOutput, checked_cvar_alpha
from tfrl.ops.quantiles import conditional_value_at_risk
from tfrl.policies.base import Policy, in_few_sizes
from tfrl.policies.masks import Masks
from tfrl.policies.uniform import uniform_action
from tfrl.seeding import RandomStream
from tfrl.trajectories import PolicyStep, TimeStep, count, select

Schedule = Callable[[tf.Tensor], Any]


class GreedyPolicy(Policy):
    """Takes the allowed action of highest value, and the lowest of those that tie.

    With a `cvar_alpha` below 1, an action's value is the mean of that share of its worst returns.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: specs.BoundedTensorSpec,
        q_network: keras.Layer,
        masks: Masks | None = None,
        cvar_alpha: float = 1.0,
    ) -> None:
        super().__init__(time_step_spec, action_spec, masks=masks or Masks(time_step_spec.observation, action_spec))
        self._q_network = q_network
        self._cvar_alpha = checked_cvar_alpha(cvar_alpha, getattr(q_network, "n_quantiles", 1) > 1)

    def best(self, output: QFunctionOutput, observation: Any) -> tf.Tensor:
        """[B], counted from 0."""
        return tf.argmax(self.masks.lowered(self._values(output), observation), axis=-1)

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        check_finite(observation, "observation")  # A ReLU can turn NaN into 0, and so into a plausible action.
        output = in_few_sizes(lambda rows: self._q_network(rows, training=False), self.masks.inputs(observation))
        check_finite(output.q_value, "q_values")
        action = tf.cast(self.best(output, observation), self.action_spec.dtype) + self.action_spec.minimum
        served = {"action": self.masks.answer(action, observation), "q_values": output.q_value}
        served |= {"quantiles": output.quantiles} if tf.is_tensor(output.quantiles) else {}
        return served | ({"cvar": self._values(output)} if self._cvar_alpha < 1 else {})

    def _values(self, output: QFunctionOutput) -> tf.Tensor:
        return conditional_value_at_risk(output.quantiles, self._cvar_alpha) if self._cvar_alpha < 1 else output.q_value

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return PolicyStep(self.masks.playable(self.serve(time_step.observation)["action"], time_step), policy_state)


class EpsilonGreedyPolicy(Policy):
    """With probability ε a uniform allowed action, and otherwise `policy`'s.

    `epsilon` is a number, or a schedule (any Keras one) of the environment steps that this policy has acted on.
    """

    def __init__(self, policy: Policy, epsilon: float | Schedule, seed: int = 0) -> None:
        super().__init__(
            policy.time_step_spec, policy.action_spec, policy.policy_state_spec, policy.info_spec, policy.masks
        )
        if isinstance(epsilon, type) or not callable(epsilon):
            check_fractions(epsilon=epsilon)
        elif not inspect.signature(epsilon).parameters:
            raise ValueError("a schedule of epsilon takes the count of steps: write `lambda steps: ...`")
        if isinstance(start := getattr(epsilon, "initial_learning_rate", None), int):
            epsilon = copy.copy(epsilon)  # Keras would compute the whole schedule in that type, and 0.05 would be 0.
            vars(epsilon)["initial_learning_rate"] = float(start)
        self._policy, self._epsilon = policy, epsilon
        self._random = RandomStream(seed, "exploration")
        self._replicas = replicas.current().count
        self._steps = tf.Variable(0, dtype=tf.int64, trainable=False)

    @property
    def epsilon(self) -> tf.Tensor:
        return tf.cast(self._epsilon(self._steps.value()) if callable(self._epsilon) else self._epsilon, tf.float32)

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = self._policy.action(time_step, policy_state)
        explores = self._random.uniform(tf.shape(time_step.reward)) < self.epsilon
        uniform = uniform_action(self.action_spec, self.masks, time_step, self._random)
        self._steps.assign_add(self._replicas * count(~time_step.is_last()))
        return step._replace(action=select(explores, uniform, step.action))
