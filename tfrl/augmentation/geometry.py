"""Augmentations that move or hide pixels. All of a sample's channels, and so its stacked frames, move together.

Keras' own layers for these shift by fractions of a pixel, return floats for uint8, or have no XLA kernel.
"""

import math
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tfrl.augmentation.base import Augmentation, as_floats, as_type
from tfrl.faults import check_counts, check_fractions, check_sizes


@keras.saving.register_keras_serializable("tfrl")
class RandomShift(Augmentation):
    """Shifts by up to `shift_size` whole pixels along each axis, and repeats the edge (Kostrikov et al., 2020)."""

    TYPE = "random_shift"

    def __init__(self, shift_size: int = 4, seed: int | None = None, **kwargs: Any) -> None:
        check_counts(0, shift_size=shift_size)
        super().__init__({"shift_size": shift_size}, seed, **kwargs)
        self.shift_size = shift_size

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        def source(axis: int) -> tf.Tensor:
            shift = tf.cast(self.random.integers([tf.shape(x)[0], 1, 1, 1], 2 * self.shift_size + 1), tf.int32)
            return tf.clip_by_value(_positions(x, axis, tf.int32) + shift - self.shift_size, 0, tf.shape(x)[axis] - 1)

        return _pixels_at(x, source(1), source(2))


@keras.saving.register_keras_serializable("tfrl")
class Cutout(Augmentation):
    """With that probability, zeroes a rectangle of 2% to 33% of the image (Zhong et al., 2020)."""

    TYPE = "cutout"

    def __init__(self, probability: float = 0.5, seed: int | None = None, **kwargs: Any) -> None:
        check_fractions(probability=probability)
        super().__init__({"probability": probability}, seed, **kwargs)
        self.probability = probability

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        side, stretch = tf.sqrt(self.draw(x, 0.02, 1 / 3)), tf.exp(self.draw(x, -0.5, 0.5))
        hidden = self.draw(x) < self.probability
        for axis, share in ((1, side * stretch), (2, side / stretch)):
            size = tf.cast(tf.shape(x)[axis], tf.float32)
            length = tf.maximum(tf.round(share * size), 1)
            offset = _positions(x, axis) - tf.floor(self.draw(x) * (size - length + 1))
            hidden &= (offset >= 0) & (offset < length)
        return tf.where(hidden, tf.zeros_like(x), x)


class _Flip(Augmentation):
    AXIS: ClassVar[int]

    def __init__(self, probability: float = 0.1, seed: int | None = None, **kwargs: Any) -> None:
        check_fractions(probability=probability)
        super().__init__({"probability": probability}, seed, **kwargs)
        self.probability = probability

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        return tf.where(self.draw(x) < self.probability, tf.reverse(x, [self.AXIS]), x)


@keras.saving.register_keras_serializable("tfrl")
class HorizontalFlip(_Flip):
    """With that probability, swaps left and right."""

    TYPE, AXIS = "horizontal_flip", 2


@keras.saving.register_keras_serializable("tfrl")
class VerticalFlip(_Flip):
    """With that probability, swaps top and bottom."""

    TYPE, AXIS = "vertical_flip", 1


@keras.saving.register_keras_serializable("tfrl")
class RandomRotation(Augmentation):
    """Turns about the centre by up to `degree` degrees either way. It interpolates linearly, and repeats the edge."""

    TYPE = "random_rotation"

    def __init__(self, degree: float = 5.0, seed: int | None = None, **kwargs: Any) -> None:
        check_sizes(degree=degree, zero_allowed=True)
        super().__init__({"degree": degree}, seed, **kwargs)
        self.degree = degree

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        angle, (_, height, width, _) = math.radians(self.degree) * self.draw(x, -1, 1), x.shape
        middle = (height - 1) / 2, (width - 1) / 2
        down, right = _positions(x, 1) - middle[0], _positions(x, 2) - middle[1]
        row = middle[0] + tf.cos(angle) * down - tf.sin(angle) * right  # Where each pixel comes from: [B,H,W,1].
        column = middle[1] + tf.sin(angle) * down + tf.cos(angle) * right
        corners = []
        for near_row, row_weight in _neighbours(row, height):
            for near_column, column_weight in _neighbours(column, width):
                near = as_floats(_pixels_at(x, near_row, near_column))
                corners.append(near * tf.cast(row_weight * column_weight, near.dtype))
        return as_type(tf.add_n(corners), x.dtype)


def _pixels_at(x: tf.Tensor, row: tf.Tensor, column: tf.Tensor) -> tf.Tensor:
    """Each sample's pixels at indices that broadcast to [B,H,W,1]. One flat gather spares XLA a transposed copy."""
    index = (_positions(x, 0, tf.int32) * tf.shape(x)[1] + row) * tf.shape(x)[2] + column
    return tf.gather(tf.reshape(x, [-1, x.shape[3]]), index[..., 0])


def _positions(x: tf.Tensor, axis: int, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """0, 1, 2 and so on along an image's `axis`, in a shape that broadcasts against `x`."""
    return tf.reshape(tf.range(tf.shape(x)[axis], dtype=dtype), [-1] + [1] * (3 - axis))


def _neighbours(position: tf.Tensor, size: int) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """The index on either side of each position, with its weight."""
    position = tf.clip_by_value(position, 0, size - 1)
    before, beyond = tf.cast(position, tf.int32), position - tf.floor(position)
    return [(before, 1 - beyond), (tf.minimum(before + 1, size - 1), beyond)]
