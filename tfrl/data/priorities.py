"""Draws rows in proportion to their priorities."""

import numpy as np
import tensorflow as tf

from tfrl.seeding import RandomStream
from tfrl.state import Stateful

_FAN = 16  # Children a node. A wide tree has few levels, and on a CPU the number of kernels sets the speed.


class SumTree(Stateful):
    """Each node holds the sum of its children, so a draw or a change costs O(log size). Priorities start at 0."""

    def __init__(self, size: int) -> None:
        self._levels: list[tf.Variable] = []  # From the leaves up. Each is whole families, one after another.
        while size > 1 or not self._levels:
            size = -(-size // _FAN)
            self._levels.append(tf.Variable(tf.zeros([size * _FAN], tf.float64), trainable=False))

    def set(self, rows: tf.Tensor, priorities: tf.Tensor) -> None:
        """Sums are computed afresh from the children, so rounding never builds up."""
        priorities = tf.cast(priorities, tf.float64)
        for level in self._levels:
            level.scatter_update(tf.IndexedSlices(priorities, rows))
            rows //= _FAN
            priorities = tf.reduce_sum(_children(level, rows), axis=1)

    def sample(self, count: int, random: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows, int64 [count], drawn with replacement; and their priorities.

        The leaves are read once. If XLA might read them again after `set`, it would copy them all first.
        """
        rows = tf.zeros([count], tf.int64)
        for level in reversed(self._levels):
            children = _children(level, rows)
            running = children @ np.tri(_FAN).T  # XLA's own cumulative sum is far slower.
            point = tf.cast(random.uniform([count, 1]), tf.float64) * running[:, -1:]
            chosen = tf.math.count_nonzero(running[:, :-1] <= point, axis=1)
            rows = rows * _FAN + chosen
        return rows, tf.gather(children, chosen, batch_dims=1)


def _children(level: tf.Variable, parents: tf.Tensor) -> tf.Tensor:
    return level.sparse_read(parents[:, None] * _FAN + tf.range(_FAN, dtype=tf.int64))
