"""A convolution whose gradients stay fast inside an XLA loop on a CPU.

There, XLA runs the usual gradient ops with a plain nested loop, 11 times as slowly as outside one. Here they are a
matrix product and a forward convolution. Axes: B batch, H height, W width, C channels in, O channels out.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.ops.products import matmul


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """[B,H,W,C] with a square kernel [size,size,C,O], and no padding."""
    size, _, channels, outputs = kernel.shape
    reach = -(-size // stride)  # The kernel's size in blocks of stride x stride pixels.
    tiled = reach, stride, reach, stride, channels, outputs

    @tf.custom_gradient
    def convolution(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        y = tf.nn.conv2d(x, kernel, stride, "VALID")
        _, height, width, _ = y.shape
        rows, columns = height + reach - 1, width + reach - 1  # The blocks that the kernel visits.

        def to_input(upstream: tf.Tensor) -> tf.Tensor:
            whole = tf.reshape(tf.pad(kernel, [[0, reach * stride - size]] * 2 + [[0, 0]] * 2), tiled)
            mirrored = tf.reshape(tf.transpose(whole[::-1, :, ::-1], [0, 2, 5, 1, 3, 4]), [reach, reach, outputs, -1])
            blocks = tf.nn.conv2d(upstream, mirrored, 1, [[0, 0], [reach - 1] * 2, [reach - 1] * 2, [0, 0]])
            pixels = tf.transpose(tf.reshape(blocks, [-1, rows, columns, stride, stride * channels]), [0, 1, 3, 2, 4])
            return _fitted(tf.reshape(pixels, [-1, rows * stride, columns * stride, channels]), *x.shape[1:3])

        def to_kernel(upstream: tf.Tensor) -> tf.Tensor:
            pixels = tf.reshape(
                _fitted(x, rows * stride, columns * stride), [-1, rows, stride, columns, stride * channels]
            )
            blocks = tf.transpose(pixels, [0, 1, 3, 2, 4])
            patches = tf.stack(
                [blocks[:, i : i + height, j : j + width] for i in range(reach) for j in range(reach)], 3
            )
            patches = tf.reshape(patches, [-1, (reach * stride) ** 2 * channels])
            product = matmul(tf.reshape(upstream, [-1, outputs]), patches, transpose_a=True)
            whole = tf.transpose(
                tf.reshape(product, [outputs, reach, reach, stride, stride, channels]), [1, 3, 2, 4, 5, 0]
            )
            return tf.reshape(whole, [reach * stride, reach * stride, channels, outputs])[:size, :size]

        return y, lambda upstream: (to_input(upstream), to_kernel(upstream))

    return convolution(x, kernel)


def _fitted(x: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Cropped, or padded with zeros, at the bottom and the right."""
    x = x[:, :height, :width]
    return tf.pad(x, [[0, 0], [0, height - x.shape[1]], [0, width - x.shape[2]], [0, 0]])
