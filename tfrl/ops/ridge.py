"""Bayesian ridge regression for a batch of models, in float64. Axes: B rows, M models, D features.

With sums G = XᵀX and b = Xᵀy, and a prior of mean θ₀ and diagonal precision Λ, the weights have the mean
(G + Λ)⁻¹(b + Λθ₀) and the covariance σ²(G + Λ)⁻¹, where σ² is the variance of the noise.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

_DIRECT = 9  # Matrices up to this size are eliminated row by row, and larger ones are halved.
_JITTER = 1e-13  # Of each diagonal entry. It keeps rounding in huge, collinear sums from making a pivot negative.
_MOST_PRODUCTS = 2**24  # The entries of outer products that may exist at once.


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
    """Adds row x[i], with target y[i], to the sums of model[i]."""

    def add(sums: Sums, x: tf.Tensor, y: tf.Tensor, model: tf.Tensor) -> Sums:
        terms = x[:, :, None] * x[:, None, :], x * y[:, None], y * y
        return Sums(*(tf.tensor_scatter_nd_add(s, model[:, None], term) for s, term in zip(sums, terms, strict=True)))

    block = max(1, _MOST_PRODUCTS // x.shape[1] ** 2)
    if x.shape[0] is not None and x.shape[0] <= block:
        return add(sums, x, y, model)
    rows = tf.shape(x)[0]

    def add_block(start: tf.Tensor, sums: Sums) -> tuple[tf.Tensor, Sums]:
        index = start + tf.range(block if x.shape[0] else tf.minimum(block, rows))
        inside, index = tf.cast(index < rows, x.dtype), tf.minimum(index, rows - 1)
        part = tf.gather(x, index) * inside[:, None], tf.gather(y, index) * inside, tf.gather(model, index)
        return start + block, add(sums, *part)

    return tf.while_loop(lambda start, _: start < rows, add_block, (0, sums), parallel_iterations=1)[1]


def solve(sums: Sums, precision: tf.Tensor, prior_mean: tf.Tensor | float = 0.0) -> Fit:
    """The posterior, for a prior whose precision and mean are each a scalar or [D]."""
    eye = np.eye(sums.gram.shape[-1])
    root = inverse_cholesky(sums.gram * (1 + _JITTER * eye) + precision * eye)
    whitened = tf.linalg.matvec(root, sums.moment + precision * prior_mean)
    return Fit(tf.linalg.matvec(root, whitened, transpose_a=True), root)


def predict(fit: Fit, x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Every model's mean x·θ and spread |Rx| on every row: two [B,M]. The spread has the root's type."""
    models, features = fit.weights.shape
    whitened = tf.matmul(tf.cast(x, fit.root.dtype), tf.reshape(fit.root, [-1, features]), transpose_b=True)
    spread = tf.sqrt(tf.reduce_sum(tf.square(tf.reshape(whitened, [-1, models, features])), axis=-1))
    return tf.matmul(x, fit.weights, transpose_b=True), spread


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


def inverse_cholesky(matrix: tf.Tensor) -> tf.Tensor:
    """L⁻¹ for each positive definite LLᵀ in [M,D,D], by halves, so that nearly all the work is matrix products.

    On a CPU, XLA's own Cholesky and triangular solve take 40 times as long at [32,65,65].
    """
    size = matrix.shape[-1]
    if size <= _DIRECT:
        return _eliminate(matrix)
    half = size // 2
    upper = inverse_cholesky(matrix[:, :half, :half])
    corner = tf.matmul(matrix[:, half:, :half], upper, transpose_b=True)  # L's lower left block.
    lower = inverse_cholesky(matrix[:, half:, half:] - tf.matmul(corner, corner, transpose_b=True))
    top = tf.pad(upper, [[0, 0], [0, 0], [0, size - half]])
    return tf.concat([top, tf.concat([-(lower @ (corner @ upper)), lower], axis=2)], axis=1)


def _eliminate(matrix: tf.Tensor) -> tf.Tensor:
    """Gaussian elimination of [A | I] in one square: each column that is cleared makes room for one of the inverse."""
    size = matrix.shape[-1]
    index, eye = tf.range(size), np.eye(size)
    zero, one = tf.zeros([], matrix.dtype), tf.ones([], matrix.dtype)

    def clear_column(k: tf.Tensor, square: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        row, below, here = tf.gather(square, k, axis=1), index > k, index == k
        multiples = tf.where(below, row / tf.gather(row, k, axis=1)[:, None], zero)
        kept = tf.where(below[:, None] & here, zero, square)
        return k + 1, kept - multiples[:, :, None] * tf.where(here, one, row)[:, None, :]

    _, square = tf.while_loop(lambda k, _: k < size - 1, clear_column, (0, matrix))
    pivots = tf.reduce_sum(square * eye, axis=2, keepdims=True)
    return (square * np.tri(size, k=-1) + eye) * tf.math.rsqrt(pivots)
