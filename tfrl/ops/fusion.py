"""A say in what XLA fuses."""

import numpy as np
import tensorflow as tf


def computed_once(x: tf.Tensor) -> tf.Tensor:
    """`x`, from a matrix product, which XLA never fuses into the ops that read it.

    Otherwise a small tensor that indexes a large one is computed again for every element, at ten times the cost.
    """
    doubled = tf.stack([tf.cast(tf.reshape(x, [-1]), tf.float64)] * 2, axis=1)
    return tf.cast(tf.reshape((doubled @ np.eye(2))[:, 0], tf.shape(x)), x.dtype)
