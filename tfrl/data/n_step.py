"""The one place that knows about episode boundaries when learning."""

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
    n, discounts = shape[1] - 1, window.discount[:, :-1]
    usable = ~window.is_boundary()[:, :-1] & (~window.is_first()[:, 1:] | (discounts == 0))
    goes_on = tf.pad(usable[:, 1:], [[0, 0], [0, 1]]) & ~window.is_last()[:, :-1] & usable[:, :1]
    length = tf.reduce_min(tf.where(goes_on, n, tf.range(1, n + 1)), axis=1)
    taken = tf.range(n) < length[:, None]
    factors = tf.where(taken, gamma * discounts, 1.0)
    terms = tf.math.cumprod(factors, axis=1, exclusive=True) * window.reward[:, :-1]
    reward, discount = tf.reduce_sum(tf.where(taken, terms, 0.0), axis=1), tf.reduce_prod(factors, axis=1)
    observation, action = tf.nest.map_structure(lambda x: x[:, 0], (window.observation, window.action))
    after = tf.nest.map_structure(
        lambda x: tf.gather(x, length, batch_dims=1) if n > 1 else x[:, 1], window.observation
    )
    return Transition(observation, action, reward, discount, after, tf.cast(usable[:, 0], tf.float32))


def to_transitions(sequences: Trajectory, gamma: float) -> Transition:
    """Every one-step transition in sequences [B,T], as [B·(T−1)]. Of the last step only the observation is used."""
    shape = sequences.step_type.shape
    if shape.rank != 2 or shape[1] in (0, 1):
        raise ValueError(f"experience must be [B,T] with T at least 2; got step types of shape {shape}")
    pairs = tf.nest.map_structure(lambda x: tf.stack([merge_time(x[:, :-1]), merge_time(x[:, 1:])], 1), sequences)
    return to_n_step_transition(pairs, gamma)
