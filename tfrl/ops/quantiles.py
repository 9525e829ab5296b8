"""A distribution as N evenly spaced quantiles."""

import numpy as np
import tensorflow as tf


def quantile_midpoints(n_quantiles: int) -> np.ndarray:
    """[N]: the level τ_i = (i + 0.5) / N that quantile i estimates."""
    return ((np.arange(n_quantiles) + 0.5) / n_quantiles).astype(np.float32)


def conditional_value_at_risk(quantiles: tf.Tensor, alpha: float) -> tf.Tensor:
    """From [...,N] to [...]: the mean of the worst share `alpha` of the outcomes. Each quantile stands for 1/N."""
    count = quantiles.shape[-1]
    weights = np.clip(alpha * count - np.arange(count), 0, 1) / (alpha * count)
    return tf.reduce_sum(quantiles * tf.constant(weights, quantiles.dtype), axis=-1)


def without_largest(atoms: tf.Tensor, count: int) -> tf.Tensor:
    """From [...,N] to [...,N − count], in no order. Each pass puts the last atom in the place of the largest.

    On a CPU, XLA's sort would take a tenth of a TQC update.
    """
    for _ in range(count):
        places = tf.range(atoms.shape[-1], dtype=atoms.dtype)
        at_top = atoms == tf.reduce_max(atoms, axis=-1, keepdims=True)
        largest = tf.reduce_max(tf.where(at_top, places, 0), axis=-1, keepdims=True)
        atoms = tf.where(places == largest, atoms[..., -1:], atoms)[..., :-1]
    return atoms
