"""A distribution as N evenly spaced quantiles."""

import numpy as np
import tensorflow as tf

_MOST_PASSES = 25  # Beyond this, selecting the atoms to keep is quicker.


def quantile_midpoints(n_quantiles: int) -> np.ndarray:
    """[N]: the level τ_i = (i + 0.5) / N that quantile i estimates."""
    return ((np.arange(n_quantiles) + 0.5) / n_quantiles).astype(np.float32)


def conditional_value_at_risk(quantiles: tf.Tensor, alpha: float) -> tf.Tensor:
    """From [...,N] to [...]: the mean of the worst share `alpha` of the outcomes. Each quantile stands for 1/N."""
    count = quantiles.shape[-1]
    weights = np.clip(alpha * count - np.arange(count), 0, 1) / (alpha * count)
    return tf.reduce_sum(quantiles * tf.constant(weights, quantiles.dtype), axis=-1)


def without_largest(atoms: tf.Tensor, count: int) -> tf.Tensor:
    """From [...,N] to [...,N − count], in no order. Each pass puts the last atom left in the place of the largest.

    On a CPU, XLA's sort would take a tenth of a TQC update.
    """
    size = atoms.shape[-1]
    if not count:
        return atoms
    if count > _MOST_PASSES:
        return -tf.math.top_k(-atoms, size - count, sorted=False).values
    places = tf.range(size, dtype=atoms.dtype)

    def drop(last: tf.Tensor, atoms: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        left = tf.where(tf.range(size) <= last, atoms, atoms.dtype.min)
        at_top = left == tf.reduce_max(left, axis=-1, keepdims=True)
        largest = tf.reduce_max(tf.where(at_top, places, 0), axis=-1, keepdims=True)
        return last - 1, tf.where(places == largest, tf.gather(atoms, [last], axis=-1), atoms)

    atoms = tf.while_loop(lambda *_: True, drop, (size - 1, atoms), maximum_iterations=count)[1]
    return atoms[..., : size - count]
