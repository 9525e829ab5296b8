"""A dense layer with a part for each group, when each row needs only its own group's part. It is for XLA on a CPU.

The rows are dealt into tiles that each hold one group, so that one batch of products serves any mix of groups.
Axes: B rows, I inputs, G groups, O outputs of a group, T tiles, R rows of a tile.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.ops.products import by_rows, stored

_LEAST_WORK = 1 << 24  # Multiplications in the whole layer. Below this, the dealing costs more than it saves.
_FEW_PAIRS = 32  # Of a tile and a group. Past this, a segment sum adds up the tiles' gradients sooner.
_TILE_COST = 24  # Copying a tile's weights takes as long as multiplying this many rows. So does the segment sum.
_LANES = 16  # YNNPACK is quickest when the columns are a multiple of this.
_WORTHWHILE = 0.95  # The largest share of the whole layer's cost at which tiles are taken.


def rows_per_tile(rows: int, inputs: int, groups: int, outputs: int) -> int | None:
    """The quickest R, or None if it is about as quick to work out every group."""

    def cost(size: int) -> int:
        tiles = _tile_count(rows, groups, size)
        return tiles * (size + _TILE_COST * (1 + (tiles * groups > _FEW_PAIRS))) * (outputs + -outputs % _LANES)

    if rows * inputs * groups * outputs < _LEAST_WORK:
        return None
    size = min((1 << power for power in range(rows.bit_length())), key=cost)
    return size if cost(size) < _WORTHWHILE * rows * groups * outputs else None


def grouped_affine(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor, group: tf.Tensor, size: int) -> tf.Tensor:
    """[B,I] by [I,G,O], plus [G,O], to the [B,O] of each row's group. That is int32 [B], from 0 to G − 1."""
    rows, (inputs, groups, outputs) = x.shape[0], kernel.shape
    place, source, owner = _deal(tf.ensure_shape(group, [rows]), groups, size)

    def tiled(y: tf.Tensor) -> tf.Tensor:
        return stored(tf.where(source[..., None] >= 0, tf.gather(y, tf.maximum(source, 0)), tf.zeros([], y.dtype)))

    def untiled(y: tf.Tensor, width: int) -> tf.Tensor:
        return tf.gather(tf.reshape(stored(y), [-1, y.shape[-1]])[:, :width], place)

    def widened(y: tf.Tensor) -> tf.Tensor:
        return tf.pad(y, [(0, 0)] * (y.shape.rank - 1) + [(0, -outputs % _LANES)])

    def by_group(y: tf.Tensor) -> tf.Tensor:
        """From [T,_,O] to [_,G,O]."""
        if y.shape[0] * groups > _FEW_PAIRS:
            return tf.transpose(tf.math.unsorted_segment_sum(y, owner, groups)[..., :outputs], [1, 0, 2])
        owned = tf.one_hot(owner, groups, dtype=y.dtype)
        return sum(y[tile, :, None, :outputs] * owned[tile, :, None] for tile in range(y.shape[0]))

    @tf.custom_gradient
    def layer(x: tf.Tensor, kernel: tf.Tensor, bias: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], Any]]:
        left = tiled(x)  # [T,R,I]
        right = stored(tf.gather(tf.transpose(widened(kernel), [1, 0, 2]), owner))  # [T,I,O]

        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            upstream = tiled(widened(stored(tf.ensure_shape(upstream, [rows, outputs]))))
            to_x = untiled(tf.matmul(upstream, right, transpose_b=True), inputs)
            to_kernel = by_group(stored(tf.matmul(by_rows(tf.linalg.matrix_transpose(left)), upstream)))
            return to_x, by_rows(to_kernel), by_group(tf.reduce_sum(upstream, axis=1, keepdims=True))[0]

        return untiled(tf.matmul(left, right), outputs) + tf.gather(bias, group), gradients

    return layer(x, kernel, bias)


def _tile_count(rows: int, groups: int, size: int) -> int:
    """At worst, each group's last tile holds one row."""
    return (rows + groups * (size - 1)) // size


def _deal(group: tf.Tensor, groups: int, size: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Each row's place among the T·R; the row in each place [T,R], or −1; and each tile's group."""
    rows = group.shape[0]
    tiles, member = _tile_count(rows, groups, size), tf.one_hot(group, groups, dtype=tf.int32)
    needed = (tf.reduce_sum(member, axis=0) + size - 1) // size
    ends = tf.cumsum(needed)
    place = stored(tf.reduce_sum(member * ((ends - needed) * size + tf.cumsum(member, exclusive=True)), axis=1))
    source = tf.scatter_nd(place[:, None], tf.range(1, rows + 1), [tiles * size]) - 1
    owner = tf.reduce_sum(tf.cast(tf.range(tiles)[:, None] >= ends[:-1], tf.int32), axis=1)
    return place, stored(tf.reshape(source, [tiles, size])), stored(owner)
