"""Finds the rate at which to forget, for weights that drift."""

import tensorflow as tf

from tfrl.agents.bandits.empirical_prior import P
from tfrl.ops import ridge
from tfrl.state import Stateful


class AdaptiveForgetting(Stateful):
    """A model that forgets too slowly lags: it errs in the direction in which its weights have lately been moving.

    One that forgets too fast errs against it. This runs a sequential test on that correlation, and changes the rate
    whenever the test is clear. The rate starts at 0, and is a share of the past for each row.
    """

    def __init__(self, n_models: int, n_features: int) -> None:
        self.rate = tf.Variable(0, dtype=tf.float64, trainable=False)
        self._trailing = tf.Variable(tf.zeros([n_models, n_features], tf.float64), trainable=False)
        self._test = tf.Variable(tf.zeros([2], tf.float64), trainable=False)  # A sum, and a sum of squares.

    def update(
        self, weights: tf.Tensor, x: tf.Tensor, model: tf.Tensor, error: tf.Tensor, memory: tf.Tensor, calm: tf.Tensor
    ) -> None:
        """`weights`, fitted on `memory` rows, made `error` on the new rows. They count only if the world is `calm`."""
        share = tf.minimum(tf.cast(tf.size(error), tf.float64) / tf.maximum(memory, 1), 1)
        lag = error * ridge.predict_rows(weights - self._trailing, x, model)
        self._trailing.assign_add(tf.minimum(share / P["lag"], 1) * (weights - self._trailing))
        new = tf.where(calm, tf.stack([tf.reduce_sum(lag), tf.reduce_sum(lag * lag)]), 0)
        test = (1 - share / P.get("win", 4)) * self._test + new
        score = tf.math.divide_no_nan(test[0], tf.sqrt(test[1]))
        faster, slower = score > P["up"], score < -P["down"]
        raised = tf.maximum(P["step"] * self.rate, 1 / tf.maximum(memory, 1))
        self.rate.assign(tf.where(faster, raised, tf.where(slower, self.rate / P["step"], self.rate)))
        self._test.assign(tf.where(faster | slower, tf.zeros_like(test), test))

    def restart(self, changed: tf.Tensor, weights: tf.Tensor) -> None:
        """A jump is no drift, so the models that `changed` have no direction yet."""
        self._trailing.assign(tf.where(changed[:, None], weights, self._trailing))
