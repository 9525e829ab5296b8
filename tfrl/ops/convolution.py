"""A convolution whose gradients stay fast inside an XLA loop on a CPU.

There, XLA runs the usual gradient ops with a plain nested loop, 11 times as slowly as outside one. Here all is matrix
products. Axes: B batch, H height, W width, C channels in, O channels out, P the places that the kernel visits.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.ops.products import matmul, stored


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """[B,H,W,C] with a square kernel [size,size,C,O], and no padding."""
    size, _, channels, outputs = kernel.shape
    reach, height, width = extents(x, kernel, stride)
    rows, columns = height + reach - 1, width + reach - 1  # The blocks that the kernel visits.

    def patches_of(x: tf.Tensor) -> tf.Tensor:
        """[B·P, K·K·C], where K is the size in whole blocks. XLA gathers them three times as fast as it stacks them."""
        strips = tf.reshape(x, [-1, rows * stride * columns, stride * channels])  # Each is one row of one block.
        top, left, down, across = np.indices([height, width, reach * stride, reach], np.int32)
        gathered = tf.gather(stored(strips), np.ravel((top * stride + down) * columns + left + across), axis=1)
        return stored(tf.reshape(gathered, [-1, (reach * stride) ** 2 * channels]))

    def to_input(upstream: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """From [B·P,O]. Each of the kernel's blocks adds to the image's blocks that it lay on."""
        tiles = tf.transpose(tf.reshape(kernel, [reach, stride, reach, stride * channels, outputs]), [0, 2, 1, 3, 4])
        shares = matmul(upstream, tf.reshape(tiles, [-1, outputs]), transpose_b=True)
        shares = tf.unstack(tf.reshape(shares, [-1, height, width, reach**2, stride**2 * channels]), axis=3)
        parts = [
            tf.pad(share, [[0, 0], [i, reach - 1 - i], [j, reach - 1 - j], [0, 0]])
            for share, (i, j) in zip(shares, np.ndindex(reach, reach), strict=True)
        ]
        blocks = tf.reshape(tf.add_n(parts), [-1, rows, columns, stride, stride * channels])
        return tf.reshape(tf.transpose(blocks, [0, 1, 3, 2, 4]), [-1, rows * stride, columns * stride, channels])

    @tf.custom_gradient
    def on_whole_blocks(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        patches = patches_of(x)

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            to_kernel = matmul(upstream, patches, transpose_a=True)
            return to_input(upstream, kernel), tf.reshape(tf.transpose(to_kernel), kernel.shape)

        return matmul(patches, tf.reshape(kernel, [-1, outputs])), gradients

    whole = tf.pad(kernel, [[0, reach * stride - size]] * 2 + [[0, 0]] * 2)
    return tf.reshape(on_whole_blocks(fitted(x, rows * stride, columns * stride), whole), [-1, height, width, outputs])


def extents(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tuple[int, int, int]:
    """The kernel's size in blocks of stride x stride pixels, and the output's height and width."""
    size, (height, width) = kernel.shape[0], x.shape[1:3]
    return -(-size // stride), (height - size) // stride + 1, (width - size) // stride + 1


def fitted(x: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """Cropped, or padded with zeros, at the bottom and the right."""
    x = x[:, :height, :width]
    return tf.pad(x, [[0, 0], [0, height - x.shape[1]], [0, width - x.shape[2]], [0, 0]])
