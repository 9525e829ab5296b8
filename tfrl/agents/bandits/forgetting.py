"""Finds the rate at which to forget, for weights that drift."""

import tensorflow as tf

from tfrl.ops import ridge
from tfrl.state import Stateful

# The standard scores at which forgetting begins, speeds up and slows down. Beginning by mistake costs the most.
_BEGIN, _FASTER, _SLOWER = 3.5, 2.3, -2.0
_YOUNG = 150  # Rows. With fewer, a lucky run of skewed rewards can pass for drift.
_STEP = 1.2
_KEPT_AT_A_JUMP = 0.25  # Of the rate. A jump is a better explanation of the latest errors than drift is.


class AdaptiveForgetting(Stateful):
    """A model that forgets too slowly lags: it errs in the direction in which its weights have lately been moving.

    One that forgets too fast errs against it. This runs a sequential test on that correlation, and changes the rate
    whenever the test is clear. The rate is the share of the past lost for each new row, and starts at 0. `memory` is
    the total weight of the rows that the model holds.
    """

    def __init__(self, n_models: int, n_features: int) -> None:
        self.rate = tf.Variable(0, dtype=tf.float64, trainable=False)
        self._trailing = tf.Variable(tf.zeros([n_models, n_features], tf.float64), trainable=False)
        self._test = tf.Variable(tf.zeros([2], tf.float64), trainable=False)  # A sum, and its variance.

    def keep(self, rows: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        """The share of the past to keep as `rows` arrive. A rate that was just raised takes effect at once."""
        return tf.minimum(tf.exp(-self.rate * rows), 1 / tf.maximum(self.rate * memory, 1))

    def update(
        self,
        weights: tf.Tensor,
        x: tf.Tensor,
        model: tf.Tensor,
        error: tf.Tensor,
        noise: tf.Tensor,
        memory: tf.Tensor,
        calm: tf.Tensor,
    ) -> None:
        """`weights` made `error` on the new rows. Those count only if the world is `calm`, with no sign of a jump."""
        share, moved = tf.cast(tf.size(error), tf.float64) / memory, weights - self._trailing
        self._trailing.assign_add(tf.minimum(2 * share, 1) * moved)
        lag = error * tf.sign(ridge.predict_rows(moved, x, model))
        # A run of like rewards gives small errors of one sign. They are judged against the noise, not their own size.
        variance = (error * error + noise) / 2
        # Weighting by memory keeps the huge errors of a young model from drowning the later ones.
        new = tf.reduce_sum(tf.stack([memory * lag, memory * memory * variance]), axis=1)
        test = (1 - share / 16) * self._test + tf.where(calm, new, 0)
        score = tf.math.divide_no_nan(test[0], tf.sqrt(test[1]))
        faster, slower = (
            tf.where(self.rate * memory > 0.5, score > _FASTER, (score > _BEGIN) & (memory > _YOUNG)),
            score < _SLOWER,
        )
        raised = _STEP * tf.maximum(self.rate, 1 / memory)
        self.rate.assign(tf.where(faster, raised, tf.where(slower, self.rate / _STEP, self.rate)))
        self._test.assign(tf.where(faster | slower, tf.zeros_like(test), test))

    def restart(self, jumped: tf.Tensor, weights: tf.Tensor) -> None:
        """A jump is no drift, so the models that `jumped` have no direction yet."""
        self.rate.assign(_KEPT_AT_A_JUMP * self.rate)
        self._trailing.assign(tf.where(jumped[:, None], weights, self._trailing))


def faded(sums: ridge.Sums, keep: tf.Tensor, weights: tf.Tensor, scales: tf.Tensor) -> ridge.Sums:
    """The sums once `weights` [M,D] have taken a random step. `scales` [D] are the features' mean squares.

    This is a Kalman filter's prediction to first order, G − GQG. A typical model keeps the share `keep` of what it
    knows. Arms and directions that have had few rows keep more, where a plain discount would starve them.
    """

    def explained(gram: tf.Tensor, moment: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(weights * (2 * moment - tf.linalg.matvec(gram, weights)), axis=1)

    def fade() -> ridge.Sums:
        rows, pull = sums.gram[:, -1, -1], sums.gram / scales
        step = (1 - keep) * tf.math.divide_no_nan(tf.reduce_sum(rows), tf.reduce_sum(rows * rows))
        largest = tf.reduce_max(tf.reduce_sum(tf.abs(pull), axis=2), axis=1)  # No eigenvalue is above it.
        lost = pull * (step / tf.maximum(step * largest, 1))[:, None, None]
        gram, moment = sums.gram - lost @ sums.gram, sums.moment - tf.linalg.matvec(lost, sums.moment)
        residual = tf.math.divide_no_nan(gram[:, -1, -1], rows) * (sums.energy - explained(sums.gram, sums.moment))
        return ridge.Sums(gram, moment, residual + explained(gram, moment))

    return tf.cond(keep < 1, fade, lambda: sums)
