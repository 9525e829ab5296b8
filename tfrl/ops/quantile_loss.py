"""The loss of quantile regression (Dabney et al., 2018). Axes: B batch, N quantiles, M targets.

It adds the targets up one at a time, which on a CPU is ten times as fast as reducing a [B,M,N] tensor. Two sums are
the parts of one complex number, as XLA gives each result a kernel, which would repeat the work that they share.
"""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.execution import for_cpu_xla
from tfrl.ops.products import stored
from tfrl.scopes import holding

_BLOCK = 8, 25  # The range of targets a loop pass: enough to amortise the pass, few enough to compile quickly.
_SHARED_PAIRS = 1 << 19  # From here on, cores should share a pass.
_ESTIMATED_PAIRS, _ESTIMATED_TARGETS = 1 << 22, 128
_estimating = contextvars.ContextVar("estimating", default=False)


def estimating_losses() -> contextlib.AbstractContextManager[None]:
    """For where a value is only logged: a large loss's is estimated. Its gradient is still exact."""
    return holding(_estimating, True)


def quantile_huber_loss(quantiles: Any, targets: Any) -> tf.Tensor:
    """The quantile Huber loss with κ = 1 (equation 10), from [B,N] and [B,M] to [B].

    For u = y_j − θ_i a pair costs |τ_i − 1[u<0]| · huber(u). Costs are summed over the predicted quantiles θ and
    averaged over the targets y. No gradient reaches the targets. Memory is O(B·N).
    The result is float64 if the quantiles are, and otherwise float32.
    """
    quantiles = tf.convert_to_tensor(quantiles)
    if quantiles.dtype != tf.float64:
        quantiles = tf.cast(quantiles, tf.float32)
    targets = tf.stop_gradient(tf.cast(targets, quantiles.dtype))
    if not (
        quantiles.shape.rank == targets.shape.rank == 2
        and quantiles.shape[:1].is_compatible_with(targets.shape[:1])
        and quantiles.shape[1]
        and targets.shape[1]
    ):
        raise ValueError(
            f"quantiles and targets must be [B,N] and [B,M] with N and M known; "
            f"got {quantiles.shape} and {targets.shape}"
        )

    pairs = (quantiles.shape.num_elements() or 0) * targets.shape[1] if for_cpu_xla() else 0
    estimated = _estimating.get() and pairs >= _ESTIMATED_PAIRS and targets.shape[1] >= _ESTIMATED_TARGETS

    @tf.custom_gradient
    def loss(quantiles: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        inputs = tf.stop_gradient(quantiles), targets
        value, gradient = _estimate(*inputs) if estimated else _exact(*inputs, pairs >= _SHARED_PAIRS)
        return value, lambda upstream: upstream[:, None] * gradient

    return loss(quantiles)


@tf.function(jit_compile=True, autograph=False)
def _exact(quantiles: tf.Tensor, targets: tf.Tensor, shared: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """The loss and its gradient."""
    count = targets.shape[1]
    size = int(np.clip(count // 8, *_BLOCK))
    blocks, rest = divmod(count, size)
    sums = _add(_cost_and_slope, quantiles, targets[:, :rest])
    if blocks:
        stacked = tf.reshape(targets[:, rest:], [-1, blocks, size])
        sums = _repeat(
            lambda i, sums: _add(_cost_and_slope, quantiles, tf.gather(stacked, i, axis=1), sums), blocks, sums, shared
        )
    return tf.reduce_sum(tf.math.real(sums), axis=1) / (2 * count), tf.math.imag(sums) / (-2 * count)


@tf.function(jit_compile=True, autograph=False)
def _estimate(quantiles: tf.Tensor, targets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """An unbiased estimate of the loss, from one block of targets, and the exact gradient. It is a third quicker."""
    count = targets.shape[1]
    blocks = max(8, -(-count // _BLOCK[1]))
    size, rest = divmod(count, blocks)
    stacked = stored(tf.reshape(targets[:, rest:], [-1, size, blocks]))  # Each block is spread over the distribution.
    totals = tf.reduce_sum(targets, axis=1)
    drawn = tf.bitcast(tf.cast(tf.reduce_sum(totals), tf.float32), tf.int32) % blocks  # A sum's last bits are noise.

    def block(i: tf.Tensor | int) -> tf.Tensor:
        return tf.gather(stacked, (drawn + i) % blocks, axis=2)

    left = _add(_cost_and_slope, quantiles, targets[:, :rest])
    valued = stored(_add(_cost_and_slope, quantiles, stored(block(0))))
    others = _repeat(
        lambda i, sums: _add(_slope_parts, quantiles, block(i + 1), sums), blocks - 1, tf.zeros_like(left), shared=True
    )
    cost = tf.reduce_sum(tf.math.real(left) + blocks * tf.math.real(valued), axis=1) + 0 * totals  # A NaN must show.
    pull = tf.math.imag(left) + tf.math.imag(valued) + _slope(tf.math.real(others), tf.math.imag(others))
    return cost / (2 * count), pull / (-2 * count)


def _slope(clipped: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """2 · |τ − 1[u<0]| · clipped u, from that and its size. It is linear in both, so they may be sums."""
    count = clipped.shape[1]
    return clipped + tf.constant((2 * np.arange(count) + 1) / count - 1, clipped.dtype) * size


def _slope_parts(error: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    clipped = tf.clip_by_value(error, -1.0, 1.0)
    return clipped, tf.abs(clipped)


def _cost_and_slope(error: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    clipped, size = _slope_parts(error)
    slope = _slope(clipped, size)
    return slope * (error - 0.5 * clipped), slope


def _add(terms: Callable[[tf.Tensor], Any], quantiles: tf.Tensor, block: tf.Tensor, sums: Any = None) -> tf.Tensor:
    """Complex [B,N]: `sums`, plus the two `terms` of u for each target in the block."""
    first, second = [tf.zeros_like(quantiles)] * 2 if sums is None else (tf.math.real(sums), tf.math.imag(sums))
    for target in tf.unstack(block[:, :, None], axis=1):
        more = terms(target - quantiles)
        first, second = first + more[0], second + more[1]
    return tf.complex(first, second)


def _repeat(add: Callable[[tf.Tensor, tf.Tensor], tf.Tensor], count: int, sums: tf.Tensor, shared: bool) -> tf.Tensor:
    """XLA makes one kernel, for one core, of a loop that touches little memory, unless it holds a sort."""

    def body(i: tf.Tensor, sums: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.sort([i + 1, count])[0] if shared else i + 1, add(i, sums)

    return tf.while_loop(lambda i, _: i < count, body, (0, sums))[1]
