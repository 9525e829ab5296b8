"""The one place that knows about episode boundaries when learning."""

import itertools
from typing import Any, NamedTuple

import tensorflow as tf

from tfrl.trajectories import Trajectory, merge_time


class Transition(NamedTuple):
    """A batch whose target is `reward + discount · V(next_observation)`. `weight` is 0 for rows to ignore."""

    observation: Any
    action: Any
    reward: tf.Tensor
    discount: tf.Tensor
    next_observation: Any
    weight: tf.Tensor


def to_n_step_transition(window: Trajectory, gamma: float) -> Transition:
    """Folds windows of n + 1 consecutive trajectories, [B, n+1, ...], into transitions of up to n steps.

    A transition stops where its episode does. After termination its discount is 0; after truncation it bootstraps
    from the final observation. One that would begin on a boundary step has weight 0. So has one whose next
    observation is needed and was never seen, because the environment was reset from outside.
    """
    shape = window.step_type.shape
    if shape.rank != 2 or (shape[1] or 0) < 2:
        raise ValueError(f"experience must be [B,T] with T at least 2; got step types of shape {shape}")
    steps = [tf.nest.map_structure(lambda x, t=t: x[:, t], window) for t in range(shape[1])]
    usable = [
        ~step.is_boundary() & (~after.is_first() | (step.discount == 0)) for step, after in itertools.pairwise(steps)
    ]
    first, going = steps[0], usable[0]
    reward, discount, length = first.reward, gamma * first.discount, tf.ones_like(first.step_type)
    for t in range(1, len(usable)):
        going &= ~steps[t - 1].is_last() & usable[t]
        reward = tf.where(going, reward + discount * steps[t].reward, reward)
        discount = tf.where(going, discount * gamma * steps[t].discount, discount)
        length += tf.cast(going, length.dtype)
    next_observation = steps[1].observation
    if len(usable) > 1:
        next_observation = tf.nest.map_structure(lambda x: tf.gather(x, length, batch_dims=1), window.observation)
    weight = tf.cast(usable[0], tf.float32)
    return Transition(first.observation, first.action, reward, discount, next_observation, weight)


def to_transitions(sequences: Trajectory, gamma: float) -> Transition:
    """Every one-step transition in sequences [B,T], as [B·(T−1)]. Of the last step only the observation is used."""
    shape = sequences.step_type.shape
    if shape.rank != 2 or shape[1] in (0, 1):
        raise ValueError(f"experience must be [B,T] with T at least 2; got step types of shape {shape}")
    pairs = tf.nest.map_structure(lambda x: tf.stack([merge_time(x[:, :-1]), merge_time(x[:, 1:])], 1), sequences)
    return to_n_step_transition(pairs, gamma)
