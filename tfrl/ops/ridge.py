"""Bayesian ridge regression for a batch of models, in float64. Axes: B rows, M models, D features.

With sums G = XᵀX and b = Xᵀy, and a prior of mean θ₀ and diagonal precision Λ, the weights have the mean
(G + Λ)⁻¹(b + Λθ₀) and the covariance σ²(G + Λ)⁻¹, where σ² is the variance of the noise.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.ops.products import matmul

_DIRECT = 9  # Matrices up to this size are eliminated row by row, and larger ones are halved.
_MOST_HALVINGS = 4  # Each doubles the program, and the time to compile it.
_JITTER = 1e-13  # Of each diagonal entry. It keeps rounding in huge, collinear sums from making a pivot negative.
_SMALLEST_HAND, _LARGE_HAND = 8, 128
_LEAST_EVIDENCE = 1e-9  # Below this share of one model's, it is rounding.


class Sums(NamedTuple):
    """All that ridge regression needs of its rows: XᵀX [M,D,D], Xᵀy [M,D] and yᵀy [M]."""

    gram: tf.Tensor
    moment: tf.Tensor
    energy: tf.Tensor


class Fit(NamedTuple):
    """The weights' mean [M,D], and the lower triangular R [M,D,D] with RᵀR = (G + Λ)⁻¹."""

    weights: tf.Tensor
    root: tf.Tensor


def sums_spec(n_features: int) -> Sums:
    """One model's."""
    return Sums(*(tf.TensorSpec([n_features] * rank, tf.float64) for rank in (2, 1, 0)))


def decayed(sums: Sums, factor: tf.Tensor | float) -> Sums:
    return Sums(*(factor * part for part in sums))


def add_rows(sums: Sums, x: tf.Tensor, y: tf.Tensor, model: tf.Tensor) -> Sums:
    """Adds row x[i], with target y[i], to the sums of model[i].

    Rows are dealt into a hand for each model, so that one batched product does the work. A model with more rows
    than a hand holds gets further hands, in a second product.
    """
    rows, models = tf.size(model), sums.energy.shape[0]
    joined = tf.concat([x, y[:, None]], axis=1)  # One product then gives all three sums.

    def added(sums: Sums, products: tf.Tensor) -> Sums:
        terms = products[:, :-1, :-1], products[:, -1, :-1], products[:, -1, -1]
        return Sums(*(tf.ensure_shape(s + term, s.shape) for s, term in zip(sums, terms, strict=True)))

    # If one hand holds every row, there is no need to deal.
    if x.shape[0] is not None and x.shape[0] <= _SMALLEST_HAND:
        held = tf.one_hot(model, models, dtype=x.dtype, axis=0)[:, :, None] * joined
        return added(sums, matmul(held, joined, transpose_a=True))

    # The empty part of a hand is wasted work, and each hand's product takes memory.
    largest = max(_LARGE_HAND, sums.moment.shape[1] // 4)
    hand = tf.minimum(rows, tf.clip_by_value(2 * rows // models, _SMALLEST_HAND, largest))
    if x.shape[0] is not None:  # A size that is known when tracing gets a quicker product.
        rows, hand = x.shape[0], min(x.shape[0], largest, max(_SMALLEST_HAND, 2 * x.shape[0] // models))
    order = tf.argsort(model, stable=True)
    counts = tf.math.unsorted_segment_sum(tf.ones_like(model), model, models)
    ends = tf.cumsum(counts)

    def products(owner: tf.Tensor, dealt: tf.Tensor | int) -> tf.Tensor:
        """Of one hand for each `owner`, who has been `dealt` that many before."""
        place = (tf.gather(ends - counts, owner) + dealt * hand)[:, None] + tf.range(hand)
        held = tf.gather(joined, tf.gather(order, tf.minimum(place, rows - 1)))
        held *= tf.cast(place < tf.gather(ends, owner)[:, None], x.dtype)[:, :, None]
        return matmul(held, held, transpose_a=True)

    further, number = tf.maximum(counts - 1, 0) // hand, tf.range((rows - 1) // hand)
    owner = tf.minimum(tf.searchsorted(tf.cumsum(further), number, "right"), models - 1)
    more = products(owner, 1 + number - tf.gather(tf.cumsum(further, exclusive=True), owner))
    return added(sums, tf.tensor_scatter_nd_add(products(tf.range(models), 0), owner[:, None], more))


def regularised(gram: Any, precision: Any) -> Any:
    """G + Λ, of tensors or of arrays."""
    eye = np.eye(gram.shape[-1])
    return gram * (1 + _JITTER * eye) + precision * eye


def solve(sums: Sums, precision: tf.Tensor, prior_mean: tf.Tensor | float = 0.0) -> Fit:
    """The posterior, for a prior whose precision and mean are each a scalar or [D]."""
    root = inverse_cholesky(regularised(sums.gram, precision))
    whitened = tf.linalg.matvec(root, sums.moment + precision * prior_mean)
    return Fit(tf.linalg.matvec(root, whitened, transpose_a=True), root)


def with_shared_intercept(fit: Fit, precision: float) -> Fit:
    """`fit`, had the prior of each model's last weight been centred on the mean of them all, and not on 0.

    Pulled toward 0, a rarely played arm would look best wherever rewards are costs.
    """
    follows = precision * fit.root[:, -1, -1:] * fit.root[:, -1]  # [M,D]: how the weights move with that centre.
    centre = tf.reduce_sum(fit.weights[:, -1]) / (tf.reduce_sum(1 - follows[:, -1]) + _LEAST_EVIDENCE)
    return fit._replace(weights=fit.weights + centre * follows)


def predict(fit: Fit, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every model's mean x·θ and spread |Rx| on every row: two [B,M]. The spread has the root's type."""
    whitened = matmul(fit.root, tf.cast(x, fit.root.dtype), transpose_b=True)  # [M,D,B]
    spread = tf.transpose(tf.sqrt(tf.reduce_sum(whitened * whitened, axis=1)))
    return matmul(x, fit.weights, transpose_b=True), spread


def predict_rows(weights: tf.Tensor, x: tf.Tensor, model: tf.Tensor) -> tf.Tensor:
    """[B]: model[i]'s mean on row x[i]."""
    return tf.reduce_sum(x * tf.gather(weights, model), axis=1)


def misfit(sums: Sums, fit: Fit, precision: tf.Tensor, prior_mean: tf.Tensor) -> tf.Tensor:
    """[M]: what the fit minimised, |y − Xθ|² + (θ − θ₀)ᵀΛ(θ − θ₀)."""
    pull = precision * prior_mean
    return sums.energy + tf.reduce_sum(pull * prior_mean - fit.weights * (sums.moment + pull), axis=1)


def log_evidence(sums: Sums, fit: Fit, precision: tf.Tensor, prior_mean: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
    """[M]: the log marginal likelihood of the targets, less a term that depends only on `noise` and their number."""
    volume = tf.reduce_sum(tf.math.log(tf.linalg.diag_part(fit.root) * tf.sqrt(precision)), axis=1)
    return volume - misfit(sums, fit, precision, prior_mean) / (2 * noise)


def inverse_cholesky(matrix: tf.Tensor, halvings: int = _MOST_HALVINGS) -> tf.Tensor:
    """L⁻¹ for each positive definite LLᵀ in [M,D,D], by halves, so that nearly all the work is matrix products.

    On a CPU, XLA's own Cholesky and triangular solve take 40 times as long at [32,65,65].
    """
    size = matrix.shape[-1]
    if size <= _DIRECT or not halvings:
        return _eliminate(matrix)
    half = size // 2
    upper = inverse_cholesky(matrix[:, :half, :half], halvings - 1)
    corner = matmul(matrix[:, half:, :half], upper, transpose_b=True)  # L's lower left block.
    lower = inverse_cholesky(matrix[:, half:, half:] - matmul(corner, corner, transpose_b=True), halvings - 1)
    top = tf.pad(upper, [[0, 0], [0, 0], [0, size - half]])
    return tf.concat([top, tf.concat([-matmul(lower, matmul(corner, upper)), lower], axis=2)], axis=1)


def _eliminate(matrix: tf.Tensor) -> tf.Tensor:
    """Gaussian elimination of [A | I] in one square: each column that is cleared makes room for one of the inverse."""
    size = matrix.shape[-1]
    index, eye, later = tf.range(size), np.eye(size), np.tri(size, k=-1).T

    def pivoting(k: tf.Tensor, square: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The loop carries a pass's multiples and row, or XLA would work them out again for every element."""
        row = tf.gather(square, k, axis=1)
        multiples = tf.where(index > k, row / tf.gather(row, k, axis=1)[:, None], tf.zeros_like(row))
        return k, square, multiples, tf.where(index == k, tf.ones_like(row), row)

    def clear_column(k: tf.Tensor, square: tf.Tensor, multiples: tf.Tensor, row: tf.Tensor) -> tuple[tf.Tensor, ...]:
        kept = 1 - tf.gather(later, k)[:, None] * tf.gather(eye, k)  # 0 under the pivot.
        return pivoting(k + 1, square * kept - multiples[:, :, None] * row[:, None])

    square = tf.while_loop(lambda k, *_: k < size - 1, clear_column, pivoting(0, matrix))[1]
    pivots = tf.reduce_sum(square * eye, axis=2, keepdims=True)
    return (square * np.tri(size, k=-1) + eye) * tf.math.rsqrt(pivots)
