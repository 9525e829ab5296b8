"""What the bandit worlds ask of a TensorFlow Probability distribution. They never import TFP themselves."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

Distribution = Any


def draw_shape(distribution: Distribution, name: str) -> tf.TensorShape:
    """The batch shape, then the event shape."""
    if isinstance(distribution, type) or not hasattr(distribution, "event_shape"):
        raise ValueError(f"{name} must be a TensorFlow Probability distribution; got {distribution!r}")
    return tf.TensorShape(distribution.batch_shape).concatenate(distribution.event_shape)


def checked_shape(
    distribution: Distribution, name: str, axes: str, sizes: Sequence[int | None], dtype: tf.DType | None = None
) -> list[int]:
    """One draw's shape. It must fit `sizes`, where None is any size."""
    shape = draw_shape(distribution, name)
    if not (shape.is_fully_defined() and shape.is_compatible_with(sizes) and shape.num_elements()):
        known = "".join(f" with {axis} = {size}" for axis, size in zip(axes, sizes, strict=True) if size is not None)
        expected = f"shape [{','.join(axes)}]{known}" if axes else "a scalar's shape []"
        raise ValueError(f"{name} must have {expected}; got {shape.as_list() if shape.rank is not None else shape}")
    if dtype is not None and distribution.dtype != dtype:
        raise ValueError(f"{name} must have type {dtype.name}; got {tf.as_dtype(distribution.dtype).name}")
    return shape.as_list()
