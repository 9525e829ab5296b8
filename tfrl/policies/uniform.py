"""Acting at random."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.policies.base import Policy
from tfrl.policies.masks import Masks, Splitter
from tfrl.seeding import RandomStream
from tfrl.trajectories import PolicyStep, TimeStep


class RandomPolicy(Policy):
    """Uniform within the action spec's bounds, or among the actions that a mask allows. Unbounded floats are in ±1."""

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        observation_and_action_constraint_splitter: Splitter | None = None,
        seed: int = 0,
    ) -> None:
        masks = Masks(time_step_spec.observation, action_spec, observation_and_action_constraint_splitter)
        super().__init__(time_step_spec, action_spec, masks=masks)
        self._random = RandomStream(seed, "random actions")

    def reseed(self, seed: int) -> None:
        self._random.reseed(seed)

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        action = tf.nest.map_structure(
            lambda spec: uniform_action(spec, self.masks, time_step, self._random), self.action_spec
        )
        return PolicyStep(self.masks.playable(action, time_step), policy_state)


def uniform_action(spec: Any, masks: Masks, time_step: TimeStep, random: RandomStream) -> tf.Tensor:
    if masks.active:
        scores = random.uniform(tf.shape(masks.allowed(time_step.observation)))
        return tf.cast(tf.argmax(masks.lowered(scores, time_step.observation), axis=1), spec.dtype) + spec.minimum
    shape = [tf.shape(time_step.reward)[0], *spec.shape]
    if spec.dtype.is_integer:
        low = spec.minimum.astype(np.int64)
        return tf.cast(random.integers(shape, spec.maximum - low + 1) + low, spec.dtype)
    low, high = getattr(spec, "minimum", -np.inf), getattr(spec, "maximum", np.inf)
    bounded = np.maximum(-low, high) < 1e30
    drawn = random.uniform(shape, np.where(bounded, low, -1), np.where(bounded, high, 1))
    return tf.clip_by_value(tf.cast(drawn, spec.dtype), low, high)
