"""Estimates what a ridge regression is usually told: the noise, and how large the weights tend to be."""

import tensorflow as tf

from tfrl.ops import ridge
from tfrl.state import Stateful

_KEPT_AT_A_CHANGE = 0.8  # Of the evidence from earlier pieces.
_TINY = 1e-100


class EmpiricalPrior(Stateful):
    """MacKay's (1992) fixed point of the marginal likelihood, one iteration an update. The last feature is the 1.

    Slopes have mean 0 and one variance, once each feature is scaled by its root mean square. Intercepts have a mean
    and a variance of their own. Everything is relative to the data, so the rewards' units and origin do not matter.
    """

    def __init__(self, n_features: int) -> None:
        def variable(value: object) -> tf.Variable:
            return tf.Variable(value, dtype=tf.float64, trainable=False)

        self._squares = variable([0.0] * n_features)  # Of each feature. The last counts the rows.
        self._origin, self._powers = variable(0.0), variable([0.0] * 4)  # Sums of powers 1 to 4 of reward − origin.
        self._intercept = variable(0.0)
        self._ridges = variable([1.0, 1.0])  # The noise's variance over the slopes', and over the intercepts'.
        self._weights = variable([0.0, 0.0])  # The sum of the rows' weights, and of their squares.
        self._banked = variable([[0.0] * 3] * 2)

    @property
    def rows(self) -> tf.Tensor:
        return self._squares[-1]

    def observe(self, x: tf.Tensor, reward: tf.Tensor, keep: tf.Tensor) -> None:
        """Takes in new rows, as the weight of every older one is multiplied by `keep`."""
        self._weights.assign(self._weights * tf.stack([keep, keep * keep]) + tf.cast(tf.size(reward), tf.float64))
        first = self.rows == 0
        self._origin.assign(tf.where(first, tf.reduce_mean(reward), self._origin))
        self._intercept.assign(tf.where(first, self._origin, self._intercept))
        self._squares.assign_add(tf.reduce_sum(x * x, axis=0))
        y = reward - self._origin
        self._powers.assign_add(tf.reduce_sum(tf.stack([y, y * y, y * y * y, y * y * y * y]), axis=1))

    def precision_and_mean(self) -> tuple[tf.Tensor, tf.Tensor]:
        """Two [D], for `ridge.solve`."""
        is_intercept = self._is_intercept()
        precision = self.scales() * tf.where(is_intercept, self._ridges[1], self._ridges[0])
        return precision, tf.where(is_intercept, self._intercept, 0)

    def scales(self) -> tf.Tensor:
        """[D]: each feature's mean square, or 1 while that is 0."""
        return tf.where(self._squares > 0, self._squares / self.rows, 1)

    def noise_share(self) -> tf.Tensor:
        """1 with no forgetting. Discounted rows average out more noise than their weight says, and it falls to ½."""
        return self._weights[1] / self._weights[0]

    def tail_weight(self) -> tf.Tensor:
        """1 for rewards that are about normal. It is larger where outliers are common, as with rare clicks."""
        variance, fourth = self._moments()
        return tf.sqrt(tf.clip_by_value(tf.math.divide_no_nan(fourth, 4 * variance * variance), 1, 25))

    def evidence(self, sums: ridge.Sums, fit: ridge.Fit) -> tf.Tensor:
        """[M,2,3]: sums of squares, and their degrees of freedom, of each model's residuals, slopes and intercept."""
        precision, mean = self.precision_and_mean()
        determined = 1 - precision * tf.reduce_sum(tf.square(fit.root), axis=1)  # How far data, not prior, set each.
        squares = tf.square(fit.weights - mean)
        residual = ridge.misfit(sums, fit, precision, mean) - tf.reduce_sum(precision * squares, axis=1)
        noisy = self.noise_share()
        spare = sums.gram[:, -1, -1] - tf.reduce_sum(determined * (noisy * (2 - determined) + determined - 1), axis=1)
        parts = [(residual, squares * self.scales()), (spare, determined * (determined + noisy * (1 - determined)))]
        return tf.stack(
            [tf.stack([tf.maximum(a, 0), tf.reduce_sum(b[:, :-1], axis=1), b[:, -1]], axis=1) for a, b in parts], axis=1
        )

    def refit(self, evidence: tf.Tensor, fit: ridge.Fit) -> tf.Tensor:
        """Moves the estimates on, given every current model's evidence and fit. Returns the noise's variance."""
        squares, freedom = tf.unstack(tf.reduce_sum(evidence, axis=0) + self._banked)
        spread = self._moments()[0] + 1e-12 * tf.square(self._origin) + _TINY
        # A guess at each variance counts as one observation. The intercepts' fades, so that they can vanish.
        slope = spread / self._squares.shape[0]
        guesses = tf.stack([spread / 4, slope, slope * (0.01 + 1 / (1 + self.rows / 50))])
        variances = (squares + guesses) / (freedom + 1)
        self._ridges.assign(tf.clip_by_value(variances[0] / variances[1:], 1e-6, 1e9))
        # Under drift the chosen arms pay more than their stale slopes explain, which is no reason to move the mean.
        shift = tf.reduce_sum(fit.weights[:, -1] - self._intercept) / (freedom[2] + 1e-3)
        self._intercept.assign_add(tf.where(self.noise_share() > 0.95, shift, 0))
        return variances[0]

    def bank(self, evidence: tf.Tensor) -> None:
        """Keeps the evidence [2,3] of models that a change has ended."""
        self._banked.assign(_KEPT_AT_A_CHANGE * self._banked + evidence)

    def _is_intercept(self) -> tf.Tensor:
        return tf.range(self._squares.shape[0]) == self._squares.shape[0] - 1

    def _moments(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The rewards' second and fourth central moments."""
        m1, m2, m3, m4 = tf.unstack(self._powers / self.rows)
        return tf.maximum(m2 - m1 * m1, 0), m4 - 4 * m1 * m3 + 6 * m1 * m1 * m2 - 3 * m1 * m1 * m1 * m1
