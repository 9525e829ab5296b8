"""Convolution with fewer multiplications (Lavin and Gray, 2016), for XLA on a CPU.

The image is cut into blocks of stride x stride pixels, on which the kernel moves by one. A tile of outputs is then a
product of polynomials. Evaluate both at a few points, multiply the values, and interpolate: each is a matrix product.
Axes: B batch, H height, W width, C channels in, O channels out.
"""

import math

import numpy as np
import tensorflow as tf

from tfrl.ops.convolution import extents, fitted
from tfrl.ops.products import product, stored

_POINTS = 0, 1, -1, 2, -0.5  # And infinity. Rounding errors grow with each point; with these they stay under 1e-5.
_FEWEST_IMAGES = 8  # To repay reading a kernel that is several times as large.
_MOST_IMAGES = 512  # Outside training. Tiles take several times their memory, as training's patches do anyway.
_MOVING = 32  # The multiplications that take as long as storing a number and reading it again.


def best_tile(x: tf.Tensor, kernel: tf.Tensor, stride: int, training: bool = True) -> int | None:
    """The side of the tile that takes the least work, or None if a plain convolution takes less."""
    reach, *sides = extents(x, kernel, stride)
    depth, outputs = stride**2 * kernel.shape[2], kernel.shape[3]

    def work(tile: int) -> int:
        points, tiles = (tile + reach - 1) ** 2, math.prod(math.ceil(side / tile) for side in sides)
        return tiles * points * ((points + _MOVING) * depth + depth * outputs + (tile**2 + _MOVING) * outputs)

    tile = min(range(2, len(_POINTS) + 3 - reach), key=work, default=None)
    plain = math.prod(sides) * reach**2 * depth * (_MOVING + outputs)
    suits = x.dtype == tf.float32 and _FEWEST_IMAGES <= (x.shape[0] or 0) <= (math.inf if training else _MOST_IMAGES)
    return tile if tile and suits and work(tile) < plain else None


def convolve_in_tiles(x: tf.Tensor, kernel: tf.Tensor, stride: int, tile: int) -> tf.Tensor:
    """[B,H,W,C] with a square kernel [size,size,C,O], and no padding."""
    batch, (size, _, _, outputs) = x.shape[0], kernel.shape
    reach, height, width = extents(x, kernel, stride)
    span = tile + reach - 1  # The blocks that a tile's outputs depend on, and also the number of points.
    down, across = math.ceil(height / tile), math.ceil(width / tile)
    rows, columns = down * tile + reach - 1, across * tile + reach - 1

    i, j, top, left = np.indices([span, span, down, across], np.int32)
    inputs = tf.gather(_blocks(x, stride, rows, columns), np.ravel((top * tile + i) * columns + left * tile + j))
    inputs = _along_both(np.linalg.inv(_powers(span, span)).T, stored(inputs))
    weights = _along_both(_powers(span, reach), _blocks(tf.reshape(kernel, [1, size, size, -1]), stride, reach, reach))
    values = product(
        tf.reshape(inputs, [span**2, down * across * batch, -1]), tf.reshape(weights, [span**2, -1, outputs])
    )
    tiles = tf.reshape(_along_both(_powers(span, tile).T, values), [tile, tile, down, across, batch, outputs])
    whole = tf.reshape(tf.transpose(tiles, [4, 2, 0, 3, 1, 5]), [batch, down * tile, across * tile, outputs])
    return whole[:, :height, :width]


def _powers(points: int, terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values. At infinity that is the leading coefficient."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


def _along_both(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """Applies it to the rows and to the columns of a square, which is how the numbers of `x` are first divided."""
    return product(tf.constant(np.kron(matrix, matrix), x.dtype), tf.reshape(x, [matrix.shape[1] ** 2, -1]))


def _blocks(x: tf.Tensor, stride: int, rows: int, columns: int) -> tf.Tensor:
    """From [B,H,W,C] to [rows·columns, B·stride·stride·C]."""
    split = tf.reshape(fitted(x, rows * stride, columns * stride), [x.shape[0], rows, stride, columns, -1])
    return tf.reshape(tf.transpose(split, [1, 3, 0, 2, 4]), [rows * columns, -1])
