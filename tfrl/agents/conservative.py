"""Conservative Q-learning's penalty (Kumar et al., 2020, equation 4). Axes: B batch, A actions, S samples.

It lowers a soft maximum of the values, and raises those of the logged actions, so that no action looks good only
because the log never tried it.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.policies.distributions import SquashedGaussian
from tfrl.seeding import RandomStream

_SAMPLES = 4  # Of each kind.


def discrete_penalty(q_values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """[B], from values [B,A] and the logged actions counted from 0."""
    return -tf.reduce_sum(tf.one_hot(action, q_values.shape[1]) * tf.nn.log_softmax(q_values), axis=1)


def continuous_penalty(
    values: Callable[[Any, tf.Tensor], tf.Tensor],
    features: Any,
    action: tf.Tensor,
    parameters: tf.Tensor,
    actor: SquashedGaussian,
    random: RandomStream,
) -> tf.Tensor:
    """[B], summed over the critics, whose `values` are [critics, rows, 1].

    The soft maximum is over the logged action, uniform ones, and those that the actor draws with `parameters`. So it is
    never negative. The paper's importance-sampled integral has no floor when the draws miss a narrow peak.
    """
    drawn = tf.stop_gradient(actor.unit_sample(tf.tile(parameters, [_SAMPLES, 1]), random)[0])
    actions = tf.concat([action, drawn, random.uniform(tf.shape(drawn), -1.0, 1.0)], axis=0)
    each = values(tf.nest.map_structure(lambda x: tf.concat([x] * (1 + 2 * _SAMPLES), axis=0), features), actions)
    each = tf.reshape(each, [each.shape[0], 1 + 2 * _SAMPLES, -1])
    return -tf.reduce_sum(tf.nn.log_softmax(each, axis=1)[:, 0], axis=0)
