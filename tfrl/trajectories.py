"""What environments, policies and observers hand to each other. Names and field order are TF-Agents'."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class StepType:
    """Where a time step stands in its episode."""

    FIRST = np.int32(0)
    MID = np.int32(1)
    LAST = np.int32(2)


class TimeStep(NamedTuple):
    """An observation, and the reward and discount that came with it. At LAST, discount 0 means termination."""

    step_type: Any
    reward: Any
    discount: Any
    observation: Any

    def is_first(self) -> Any:
        return self.step_type == StepType.FIRST

    def is_mid(self) -> Any:
        return self.step_type == StepType.MID

    def is_last(self) -> Any:
        return self.step_type == StepType.LAST


class PolicyStep(NamedTuple):
    action: Any
    state: Any = ()
    info: Any = ()


class Trajectory(NamedTuple):
    """An observation, the action taken on it, and what that earned. The next observation is the next trajectory's."""

    step_type: Any
    observation: Any
    action: Any
    policy_info: Any
    next_step_type: Any
    reward: Any
    discount: Any

    def is_first(self) -> Any:
        return self.step_type == StepType.FIRST

    def is_last(self) -> Any:
        """Whether this step ended its episode."""
        return self.next_step_type == StepType.LAST

    def is_boundary(self) -> Any:
        """Whether this only carries an episode's final observation, while the environment resets."""
        return self.step_type == StepType.LAST


def from_transition(time_step: TimeStep, policy_step: PolicyStep, next_time_step: TimeStep) -> Trajectory:
    return Trajectory(
        step_type=time_step.step_type,
        observation=time_step.observation,
        action=policy_step.action,
        policy_info=policy_step.info,
        next_step_type=next_time_step.step_type,
        reward=next_time_step.reward,
        discount=next_time_step.discount,
    )


def restart(observation: Any) -> TimeStep:
    """The time step that begins an episode with each of a batch of observations."""
    observation = np.asarray(observation) if isinstance(observation, list) else observation
    batch = tf.shape(tf.nest.flatten(observation)[0])[:1]
    return TimeStep(tf.fill(batch, StepType.FIRST), tf.zeros(batch), tf.ones(batch), observation)


def count(mask: tf.Tensor) -> tf.Tensor:
    """How many members of a batch `mask` holds for, as int64."""
    return tf.reduce_sum(tf.cast(mask, tf.int64))


def select(mask: tf.Tensor, chosen: Any, other: Any) -> Any:
    """Each batch member's part of the nest `chosen` where `mask` ([B] or a scalar) holds, and else of `other`."""
    return tf.nest.map_structure(
        lambda x, y: tf.where(tf.reshape(mask, [-1] + [1] * (x.shape.rank - 1)), x, y), chosen, other
    )


def merge_time(nest: Any) -> Any:
    """From [B,T,...] to [B·T,...]."""
    return tf.nest.map_structure(lambda x: tf.reshape(x, [-1, *x.shape[2:]]), nest)
