"""Matrix products, each in the form that XLA runs fastest on a CPU. Anywhere else they are `tf.matmul`.

XLA gives a product to a library, at a microsecond a call. That is YNNPACK or, if the left side is transposed, Eigen,
which is slower on one core but better at sharing the work. Both are slow when the result has few columns.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.python.util._pywrap_utils import IsDataTypeSupportedByOneDNNOnThisCPU

from tfrl.execution import for_cpu_xla

_FEW = 4  # Terms. A sum of this many costs less than storing its result does, so it may fuse with what follows.
_NARROW = 64  # Columns.
_SLIM = 8  # A batch is slim if each side of the kernel is this many times as long.
_FEW_ROWS, _SMALL_KERNEL = 8, 4096  # A dense layer within both limits takes its rows one by one.
_VECTOR_WORK = 1 << 15  # The numbers in a batch of activations, up to which one core may read them several times.
_TINY_TERMS, _TINY_WORK = 17, 16_384  # A product within both limits is over before a library has begun.
_SHARED_WORK = 1 << 22  # From here on cores share a product, unless XLA has fused it into a later sum.
_SLOW_TO_TRANSPOSE = 1 << 15  # Numbers.
_MAY_HAVE_BFLOAT16 = IsDataTypeSupportedByOneDNNOnThisCPU(tf.bfloat16)  # True with any AVX-512.


def matmul(
    a: tf.Tensor, b: tf.Tensor, transpose_a: bool = False, transpose_b: bool = False, most_terms: int = _TINY_TERMS
) -> tf.Tensor:
    """No sum of over `most_terms` is written out, which takes time to compile."""
    if not (for_cpu_xla() and a.shape.is_fully_defined() and b.shape.is_fully_defined()):
        return tf.matmul(a, b, transpose_a, transpose_b)
    if a.dtype == tf.bfloat16 and not _MAY_HAVE_BFLOAT16:  # The same sums, sooner than YNNPACK's emulation.
        a, b = (stored(tf.cast(x, tf.float32)) for x in (a, b))
        return tf.cast(matmul(a, b, transpose_a, transpose_b, most_terms), tf.bfloat16)
    left = tf.linalg.matrix_transpose(a) if transpose_a else a
    terms, columns = left.shape[-1], b.shape[-2 if transpose_b else -1]
    work = math.prod(a.shape) * columns
    sums_finely = a.dtype in (tf.float32, tf.float64)  # A library sums bfloat16 in float32.
    if sums_finely and 0 < terms <= (most_terms if work <= _TINY_WORK else _FEW):
        right = tf.linalg.matrix_transpose(b) if transpose_b else b
        return _written_out(left, right) if terms <= _FEW else stored(_written_out(stored(left), stored(right)))
    if transpose_a and _suits_eigen(a, work) and math.prod(a.shape) >= _SLOW_TO_TRANSPOSE:
        return stored(tf.matmul(stored(a), b, transpose_a, transpose_b))
    if transpose_a:  # Left with its old layout, a bfloat16 operand would be multiplied in float32.
        left = stored(left) if sums_finely else by_rows(left)
    spare = _spare_columns(left, columns) if a.shape.rank == b.shape.rank == 2 else 0
    if spare:
        padded = stored(tf.pad(b, [[0, spare], [0, 0]] if transpose_b else [[0, 0], [0, spare]]))
        return stored(tf.matmul(left, padded, transpose_b=transpose_b))[:, :-spare]
    result = tf.matmul(left, b, transpose_b=transpose_b)
    return stored(result) if work >= _SHARED_WORK else result


@tf.custom_gradient
def product(a: tf.Tensor, b: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
    """`matmul`, with gradients that use it too."""
    result = matmul(a, b, most_terms=_FEW)

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        upstream = tf.ensure_shape(upstream, result.shape)
        return matmul(upstream, b, transpose_b=True), matmul(a, upstream, transpose_a=True)

    return result, gradients


@tf.custom_gradient
def affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
    """[B,I] by [I,O], plus [O], with its gradients. A narrow kernel's is found as [O,I]."""
    times, rows, (inputs, outputs) = functools.partial(matmul, most_terms=_FEW), x.shape[0], kernel.shape
    # XLA multiplies by a vector itself, sooner than a library begins. And a loop with no library can be one kernel.
    by_vectors = bool(rows) and x.dtype == tf.float32 and rows * max(inputs, outputs) <= _VECTOR_WORK
    slim = bool(rows) and rows * _SLIM <= min(inputs, outputs)  # YNNPACK first copies the right side, on one core.

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        upstream = tf.ensure_shape(upstream, [rows, outputs])
        if by_vectors and outputs <= _FEW:
            to_kernel = tf.transpose(_row_by_row(tf.transpose(upstream), x))
        elif by_vectors and inputs <= _FEW:
            to_kernel = _row_by_row(tf.transpose(x), upstream)
        elif outputs <= _FEW:
            to_kernel = tf.transpose(tf.reduce_sum(upstream[:, :, None] * x[:, None], axis=0))
        elif outputs < min(inputs, _NARROW):
            to_kernel = tf.transpose(by_rows(times(upstream, x, transpose_a=True)))
        else:
            to_kernel = times(x, upstream, transpose_a=True)
        to_bias = tf.matmul(tf.ones([1, rows]), upstream)[0] if by_vectors else tf.reduce_sum(upstream, axis=0)
        if slim:
            return tf.transpose(by_rows(times(kernel, upstream, transpose_b=True))), to_kernel, to_bias
        return times(upstream, kernel, transpose_b=True), to_kernel, to_bias

    if rows and rows <= _FEW_ROWS and inputs > _FEW and inputs * outputs <= _SMALL_KERNEL:
        return _row_by_row(x, kernel) + bias, gradients
    if by_vectors and outputs <= _FEW < inputs:
        return tf.concat([tf.matmul(x, column) for column in tf.split(kernel, outputs, 1)], 1) + bias, gradients
    if slim and rows > 1 and _suits_eigen(x, rows * inputs * outputs):
        return stored(tf.matmul(by_rows(tf.transpose(stored(x))), kernel, transpose_a=True)) + bias, gradients
    return times(x, kernel) + bias, gradients


@tf.custom_gradient
def stored(x: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """`x`, which XLA must work out once and keep in memory, and cannot fold into the ops that use it."""
    return _barrier(tf.stop_gradient(x)), lambda upstream: upstream


def by_rows(x: tf.Tensor) -> tf.Tensor:
    """Stored, and in row-major order, which XLA is otherwise free to change."""
    return tf.reshape(stored(tf.reshape(x, [-1])), x.shape)


@tf.function(jit_compile=True, autograph=False)  # The op has no kernel outside XLA.
def _barrier(x: tf.Tensor) -> tf.Tensor:
    return xla.optimization_barrier(x)[0]


def _spare_columns(left: tf.Tensor, columns: int) -> int:
    """Zeros to add. With AVX2, YNNPACK takes up to twice as long over 6, 7, 11 to 15, 25 to 31, 41 to 47... columns."""
    suits = left.dtype == tf.float32 and left.shape[0] > _FEW_ROWS and columns < 2 * _NARROW
    return -columns % 8 if suits and (columns in (6, 7) or (columns > 10 and columns % 16 > 8)) else 0


def _suits_eigen(x: tf.Tensor, work: int) -> bool:
    return (
        x.dtype == tf.float32 and work >= _SHARED_WORK and tf.config.threading.get_intra_op_parallelism_threads() != 1
    )


def _row_by_row(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.matmul(row, b) for row in tf.split(a, a.shape[0])], axis=0)


def _written_out(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    columns, rows = tf.split(a, a.shape[-1], axis=-1), tf.split(b, b.shape[-2], axis=-2)
    return sum(column * row for column, row in zip(columns, rows, strict=True))
