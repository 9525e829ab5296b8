"""A short list of sizes to pad to, for code that keeps something for every shape that it has seen."""

import numpy as np
import tensorflow as tf

_SIZES = np.unique(np.outer(2 ** np.arange(29), np.arange(8))).astype(np.int32)


def rounded_up(sizes: tf.Tensor) -> tf.Tensor:
    """Each int32 size, raised by at most a quarter. There are four results between one power of two and the next."""
    return tf.reduce_min(tf.where(sizes[..., None] <= _SIZES, _SIZES, tf.int32.max), axis=-1)
