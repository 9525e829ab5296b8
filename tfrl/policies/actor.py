"""Policies on a network that gives the parameters of a distribution over actions."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfrl.faults import check_finite
from tfrl.networks.normalizer import ObservationNormalizer
from tfrl.policies.base import Policy, in_few_sizes
from tfrl.policies.distributions import ActionDistribution
from tfrl.policies.masks import Masks
from tfrl.seeding import RandomStream
from tfrl.trajectories import PolicyStep, TimeStep


class SampleInfo(NamedTuple):
    """What was drawn, before any clipping to the bounds, and the log-probability that it had."""

    sample: Any
    log_probability: Any


class ActorPolicy(Policy):
    """Takes the most likely action. The network's first output is the parameters. Acting never moves the normalizer."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        network: keras.Layer,
        distribution: ActionDistribution,
        normalizer: ObservationNormalizer | None = None,
        masks: Masks | None = None,
    ) -> None:
        super().__init__(time_step_spec, distribution.spec, masks=masks)
        self.network, self.distribution, self.normalizer = network, distribution, normalizer

    def inputs(self, observation: Any) -> Any:
        """What the network is given."""
        inputs = self.masks.inputs(observation)
        return self.normalizer(inputs) if self.normalizer else inputs

    def parameters(self, observation: Any) -> tf.Tensor:
        check_finite(observation, "observation")
        outputs = in_few_sizes(lambda rows: self.network(rows, training=False), self.inputs(observation))
        parameters = tf.cast(tf.nest.flatten(outputs)[0], tf.float32)
        check_finite(parameters, "the actor's output")
        return self.masks.lowered(parameters, observation)

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        action = self.distribution.to_action(self.distribution.mode(self.parameters(observation)))
        return {"action": self.masks.answer(action, observation)}

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return PolicyStep(self.masks.playable(self.serve(time_step.observation)["action"], time_step), policy_state)


class SamplingPolicy(Policy):
    """Draws from the distribution whose mode `policy` takes. `with_info`, its steps carry a `SampleInfo`."""

    def __init__(self, policy: ActorPolicy, seed: int = 0, with_info: bool = True) -> None:
        info_spec = SampleInfo(tf.TensorSpec.from_spec(policy.action_spec), tf.TensorSpec([])) if with_info else ()
        super().__init__(policy.time_step_spec, policy.action_spec, info_spec=info_spec, masks=policy.masks)
        self._policy, self._random = policy, RandomStream(seed, "exploration")

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        distribution = self._policy.distribution
        info = SampleInfo(*distribution.sample(self._policy.parameters(observation), self._random))
        return {"action": self.masks.answer(distribution.to_action(info.sample), observation), **info._asdict()}

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        served = self.serve(time_step.observation)
        action = self.masks.playable(served.pop("action"), time_step)
        return PolicyStep(action, policy_state, SampleInfo(**served) if self.info_spec else ())
