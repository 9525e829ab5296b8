"""Which arrays are images, and how their axes lie."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

_SMALLEST_IMAGE = 36  # What the default filters reduce to one pixel.
_FEW_CHANNELS = 4


def is_image(spec: Any) -> bool:
    """Whether it is an image, or a stack of them, large enough for the default filters."""
    shape = tuple(getattr(spec, "shape", ()))
    if len(shape) not in (3, 4) and not (len(shape) == 2 and spec.dtype == tf.uint8):
        return False
    return shorter_side(shape) >= _SMALLEST_IMAGE


def holds_images(batch_shape: Sequence[int]) -> bool:
    """For a part of a dict or tuple, which is judged by its shape alone."""
    return is_image(tf.TensorSpec(batch_shape[1:], tf.uint8))


def shorter_side(shape: Sequence[int]) -> int:
    return min(shape[1:3] if frames_first(shape) else shape[:2])


def has_image(spec: Any) -> bool:
    return any(map(is_image, tf.nest.flatten(spec)))


def frames_first(shape: Sequence[int]) -> bool:
    """Whether an image's first axis counts channels or frames, as after Gymnasium's `FrameStackObservation`."""
    if len(shape) != 3:
        return len(shape) == 4
    return shape[0] < _SMALLEST_IMAGE <= min(shape[1:]) or shape[0] <= _FEW_CHANNELS < shape[1] == shape[2]


def channels_last(images: tf.Tensor) -> tf.Tensor:
    """[B, height, width, channels], from a batch in any of the layouts above."""
    if frames_first(images.shape[1:]):
        images = tf.transpose(images, [0, *range(2, images.shape.rank), 1])
    return tf.reshape(images, [-1, *images.shape[1:3], math.prod(images.shape[3:])])
