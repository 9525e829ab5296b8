"""What the bandit worlds ask of a TensorFlow Probability distribution."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfrl.seeding import RandomStream

Distribution = Any


def draw(distribution: Distribution, random: RandomStream, shape: Sequence[int] = ()) -> tf.Tensor:
    """`distribution.sample(shape)`. Normal draws come straight from the stream: XLA's own cost a CPU ten times more."""
    from tensorflow_probability import distributions as tfd

    inner = distribution
    while type(inner) is tfd.Independent or (type(inner) is tfd.Sample and inner.batch_shape.rank == 0):
        inner = inner.distribution
    if type(inner) is tfd.Normal and inner.dtype == tf.float32:
        return inner.loc + inner.scale * random.normal([*shape, *draw_shape(distribution, "distribution")])
    return distribution.sample(shape, seed=random.seed())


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
