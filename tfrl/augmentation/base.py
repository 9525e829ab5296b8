"""What every augmentation shares."""

import random
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfrl.images import holds_images
from tfrl.seeding import RandomStream, derive_seed

_SHAPES = {2: "vectors [B,D]", 4: "channels-last images [B, height, width, channels]"}


class Augmentation(keras.Layer):
    """A random change to each sample of a batch. As a layer it is the identity when `training` is False.

    A subclass writes `augment`, and gives its own arguments to this constructor as `params`. Or it writes `transform`.

    Args:
        params: What `get_params` returns.
        seed: Fixes the draws. Without it, an agent's seed does, or else `keras.utils.set_random_seed`.

    Attributes:
        TYPE: Its name in a pipeline.
        RANK: That of the batches that it takes: 4 for images, and 2 for vectors.
        NEEDS_COLOUR: Whether it passes over an image with no channels in a dict or tuple.
    """

    TYPE: ClassVar[str] = "custom"
    RANK: ClassVar[int] = 4
    NEEDS_COLOUR: ClassVar[bool] = False

    def __init__(self, params: Mapping[str, Any] | None = None, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        self._params, self.seed = tuple((params or {}).items()), seed
        self._position = self.add_weight((), "zeros", "int64", trainable=False, name="position")
        self.random = RandomStream(random.getrandbits(62) if seed is None else seed, self.TYPE, self._position.value)
        self._compiled = tf.function(self.augment, jit_compile=True, autograph=False)

    def get_type(self) -> str:
        return self.TYPE

    def get_params(self, deep: bool = False) -> dict[str, Any]:
        """Its arguments. They are immutable, so every copy is deep."""
        return dict(self._params)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | self.get_params() | {"seed": self.seed}

    def default_seed(self, seed: int, name: str) -> None:
        """Seeds the draws, unless it was made with a seed of its own."""
        if self.seed is None:
            self.random.reseed(derive_seed(seed, name))

    def call(self, x: Any, training: bool = True) -> Any:
        return self.transform(x) if training else x

    def compute_output_spec(self, x: Any, training: bool = True) -> Any:
        return keras.tree.map_structure(lambda leaf: keras.KerasTensor(leaf.shape, leaf.dtype), x)

    def transform(self, x: Any) -> Any:
        """A batch of the same shape and type. Of a dict or tuple, its images are changed, or its vectors of floats."""
        nested = isinstance(x, Mapping | tuple)
        parts = [tf.convert_to_tensor(part) for part in (tf.nest.flatten(x) if nested else [x])]
        takes_grey = nested and self.RANK == 4 and not self.NEEDS_COLOUR
        grey = [takes_grey and p.shape.rank == 3 and holds_images(p.shape) for p in parts]
        parts = [part[..., None] if lacks else part for part, lacks in zip(parts, grey, strict=True)]
        # Beside other parts, a vector of integers or flags is ids, counts or a mask.
        chosen = [p.shape.rank == self.RANK and (p.dtype.is_floating or self.RANK == 4 or not nested) for p in parts]
        if not any(chosen):
            found = ", ".join(f"{part.shape} of {part.dtype.name}" for part in parts)
            raise ValueError(f"{self.TYPE} needs {_SHAPES[self.RANK]}; got shape {found}")
        parts = [self._compiled(part) if changed else part for part, changed in zip(parts, chosen, strict=True)]
        parts = [part[..., 0] if lacks else part for part, lacks in zip(parts, grey, strict=True)]
        return tf.nest.pack_sequence_as(x, parts) if nested else parts[0]

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        """The change itself, which draws from `self.random` and runs under XLA."""
        raise NotImplementedError(f"{type(self).__name__} must define augment or transform")

    def draw(self, x: tf.Tensor, low: float = 0.0, high: float = 1.0) -> tf.Tensor:
        """One uniform number for each sample, in a shape that broadcasts against `x`."""
        return self.random.uniform([tf.shape(x)[0]] + [1] * (x.shape.rank - 1), low, high)


def as_floats(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.float64 if x.dtype == tf.float64 else tf.float32)


def as_type(x: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Integers are rounded, and stop at the ends of their range."""
    if dtype.is_bool:
        return x > 0.5
    return tf.cast(x, dtype) if dtype.is_floating else tf.saturate_cast(tf.round(x), dtype)


def scaled(x: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    values = as_floats(x)
    return as_type(values * tf.cast(factor, values.dtype), x.dtype)


def checked_range(name: str, bounds: Any, lowest: float, highest: float) -> tuple[float, float]:
    if not (isinstance(bounds, list | tuple) and len(bounds) == 2 and lowest <= bounds[0] <= bounds[1] <= highest):
        raise ValueError(f"{name} must be a pair, in order, from {lowest} to {highest}; got {bounds!r}")
    return float(bounds[0]), float(bounds[1])
