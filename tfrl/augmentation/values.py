"""Augmentations that change values, and leave them where they are."""

import math
from typing import Any

import keras
import tensorflow as tf

from tfrl.augmentation.base import Augmentation, as_type, checked_range, scaled
from tfrl.faults import check_sizes

Range = tuple[float, float]


@keras.saving.register_keras_serializable("tfrl")
class Intensity(Augmentation):
    """Multiplies an image by `1 + scale · n`, for a normal draw n clipped to ±2 (Kostrikov et al., 2020)."""

    TYPE = "intensity"

    def __init__(self, scale: float = 0.1, seed: int | None = None, **kwargs: Any) -> None:
        check_sizes(scale=scale, zero_allowed=True)
        super().__init__({"scale": scale}, seed, **kwargs)
        self.scale = scale

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        return scaled(x, 1 + self.scale * tf.clip_by_value(self.random.normal([tf.shape(x)[0], 1, 1, 1]), -2, 2))


@keras.saving.register_keras_serializable("tfrl")
class ColorJitter(Augmentation):
    """Changes the brightness, contrast, saturation and hue of stacked RGB frames, in that order.

    The first three are factors on the distance from black, from the frame's mean grey, and from the pixel's own grey.
    Hue turns by a share of the colour wheel. Integers stay in 0 to 255, and floats in 0 to 1 or
    the sample's own range if that is wider.
    """

    TYPE = "color_jitter"
    NEEDS_COLOUR = True

    def __init__(
        self,
        brightness: Range = (0.6, 1.4),
        contrast: Range = (0.6, 1.4),
        saturation: Range = (0.6, 1.4),
        hue: Range = (-0.5, 0.5),
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        params = {name: checked_range(name, bounds, 0, math.inf) for name, bounds in factors.items()}
        super().__init__(params | {"hue": checked_range("hue", hue, -0.5, 0.5)}, seed, **kwargs)

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        if x.shape[3] % 3:
            raise ValueError(f"color_jitter needs RGB frames, so a multiple of 3 channels; got {x.shape[3]}")
        brightness, contrast, saturation, hue = (self.draw(x, *bounds) for bounds in self.get_params().values())
        values = tf.cast(x, tf.float32)
        white = tf.maximum(tf.reduce_max(values, [1, 2, 3], keepdims=True), 1) if x.dtype.is_floating else 255.0
        black = tf.minimum(tf.reduce_min(values, [1, 2, 3], keepdims=True), 0)
        colours = [values[..., i::3] for i in range(3)]  # Red, green and blue, each [B,H,W,frames].

        def moved(origin: Any, factor: tf.Tensor) -> list[tf.Tensor]:
            return [tf.minimum(tf.maximum(origin + factor * (colour - origin), black), white) for colour in colours]

        colours = moved(black, brightness)
        colours = moved(tf.reduce_mean(_grey(*colours), [1, 2], keepdims=True), contrast)
        colours = moved(_grey(*colours), saturation)
        return as_type(tf.reshape(tf.stack(_turned(hue, *colours), axis=-1), tf.shape(x)), x.dtype)


class _AmplitudeScaling(Augmentation):
    RANK = 2

    def __init__(self, minimum: float = 0.8, maximum: float = 1.2, seed: int | None = None, **kwargs: Any) -> None:
        checked_range("(minimum, maximum)", (minimum, maximum), -math.inf, math.inf)
        super().__init__({"minimum": minimum, "maximum": maximum}, seed, **kwargs)
        self.minimum, self.maximum = minimum, maximum


@keras.saving.register_keras_serializable("tfrl")
class SingleAmplitudeScaling(_AmplitudeScaling):
    """Multiplies a vector by one uniform factor (Laskin et al., 2020)."""

    TYPE = "single_amplitude_scaling"

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        return scaled(x, self.draw(x, self.minimum, self.maximum))


@keras.saving.register_keras_serializable("tfrl")
class MultipleAmplitudeScaling(_AmplitudeScaling):
    """Multiplies each element of a vector by a uniform factor of its own."""

    TYPE = "multiple_amplitude_scaling"

    def augment(self, x: tf.Tensor) -> tf.Tensor:
        return scaled(x, self.random.uniform(tf.shape(x), self.minimum, self.maximum))


def _grey(red: tf.Tensor, green: tf.Tensor, blue: tf.Tensor) -> tf.Tensor:
    return 0.299 * red + 0.587 * green + 0.114 * blue  # ITU-R BT.601.


def _turned(turn: tf.Tensor, red: tf.Tensor, green: tf.Tensor, blue: tf.Tensor) -> list[tf.Tensor]:
    """Adds `turn` to HSV's hue. `tf.image.adjust_hue` takes only one for the whole batch."""
    top = tf.maximum(tf.maximum(red, green), blue)
    chroma = top - tf.minimum(tf.minimum(red, green), blue)
    rise = tf.where(top == red, green - blue, tf.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma))
    sixths = tf.math.divide_no_nan(rise, chroma) + 6 * turn

    def colour(centre: int) -> tf.Tensor:
        away = sixths - centre
        return top - chroma * tf.clip_by_value(tf.abs(away - 6 * tf.round(away / 6)) - 1, 0, 1)

    return [colour(0), colour(2), colour(4)]
