"""From the parts of an observation to what dense layers take."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_WIDEST_ONE_HOT = 10_000
Bounds = Sequence[Sequence[int]] | None  # The lowest and the highest of each element of an array of integers.


def bounds_of(spec: Any) -> Bounds:
    """None for floats, for uint8 pictures, and for integers whose bounds are too far apart to be a scale."""
    if not (spec.dtype.is_integer and hasattr(spec, "minimum")) or (spec.dtype == tf.uint8 and len(spec.shape) > 1):
        return None
    low, high = (np.broadcast_to(bound, spec.shape).ravel().tolist() for bound in (spec.minimum, spec.maximum))
    return [low, high] if max(high) - min(low) < 2**24 else None


def as_rows(x: tf.Tensor, dtype: Any, bounds: Bounds = None) -> tf.Tensor:
    """[B,D]. Bounded integers may be amounts or categories, so they are both scaled to [0, 1] and one-hot."""
    x = tf.reshape(x, [-1, math.prod(x.shape[1:])])
    if bounds is None:
        return tf.cast(x, dtype)
    low, high = np.array(bounds, np.float32)
    index, counts = tf.cast(x, tf.float32) - low, (high - low + 1).astype(int)
    parts = [index / np.maximum(high - low, 1)]
    if counts.max() > 2 and counts.sum() <= _WIDEST_ONE_HOT:
        element, value = np.repeat(np.arange(len(counts)), counts), np.concatenate([np.arange(n) for n in counts])
        parts.append(tf.cast(tf.gather(index, element, axis=1) == value.astype(np.float32), tf.float32))
    return tf.cast(tf.concat(parts, axis=1), dtype)
