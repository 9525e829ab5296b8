"""Layers from a batch of observations, and perhaps actions, to features [B,D].

Sublayers are made in `build`, so that the agent that builds an encoder fixes its weights with its own seed.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.faults import check_counts
from tfrl.ops.convolution import convolve

_NATURE_FILTERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALLEST_IMAGE = 36  # What those filters reduce to one pixel.


@keras.saving.register_keras_serializable("tfrl")
class VectorEncoder(keras.Layer):
    """Dense layers on the flattened observation. uint8 images are scaled to [0, 1].

    Args:
        hidden_units: The width of each dense layer.
        activation: A Keras activation, or its name.
        layer_norm: Whether to normalise each dense layer's output before its activation.
        preprocessing: A layer that sees the observation first, such as `keras.layers.Normalization`.
    """

    def __init__(
        self,
        hidden_units: Sequence[int] = (256, 256),
        activation: Any = "relu",
        layer_norm: bool = False,
        preprocessing: keras.Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(hidden_units, Sequence):
            raise ValueError(f"hidden_units must be a list of widths, such as (64, 64); got {hidden_units!r}")
        check_counts(1, **{f"hidden_units[{i}]": units for i, units in enumerate(hidden_units)})
        self.hidden_units = tuple(hidden_units)
        self.activation = keras.activations.get(activation)
        self.layer_norm = layer_norm
        self.preprocessing = preprocessing

    def build(self, x_shape: Any) -> None:
        self._build(x_shape, action_width=0)

    def call(self, x: tf.Tensor, training: bool = False) -> tf.Tensor:
        return _chain(self.dense, self._flatten(x, training), training)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "hidden_units": self.hidden_units,
            "activation": keras.activations.serialize(self.activation),
            "layer_norm": self.layer_norm,
            "preprocessing": keras.saving.serialize_keras_object(self.preprocessing),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "VectorEncoder":
        return cls(**config | {"preprocessing": keras.saving.deserialize_keras_object(config["preprocessing"])})

    def _convolutions(self, x_shape: Sequence[int]) -> list[keras.Layer]:
        return []

    def _build(self, x_shape: Any, action_width: int) -> None:
        if isinstance(x_shape, dict) or len(x_shape) < 2 or not isinstance(x_shape[1], int):
            raise ValueError(
                f"{type(self).__name__} needs observations that are one array, not scalars, dicts or tuples; "
                f"got a batch of shape {x_shape}"
            )
        self.front = self._convolutions(x_shape)
        dense = []
        for units in self.hidden_units:
            dense.append(keras.layers.Dense(units, dtype=self.dtype_policy))
            if self.layer_norm:
                dense.append(keras.layers.LayerNormalization(dtype=self.dtype_policy))
            dense.append(keras.layers.Activation(self.activation, dtype=self.dtype_policy))
        self.dense = dense
        front = _chain(self._front(), keras.KerasTensor(x_shape), training=False)
        _chain(self.dense, keras.KerasTensor([None, math.prod(front.shape[1:]) + action_width]), training=False)

    def _front(self) -> list[keras.Layer]:
        return [layer for layer in (self.preprocessing, *self.front) if layer is not None]

    def _flatten(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        pixels = x.dtype == tf.uint8 and x.shape.rank > 2
        x = tf.cast(x, self.compute_dtype)
        return _rows(_chain(self._front(), x / 255 if pixels else x, training))


@keras.saving.register_keras_serializable("tfrl")
class PixelEncoder(VectorEncoder):
    """Convolutions on channels-last images, then dense layers (Mnih et al., 2015).

    `filters` gives each convolution's channels, kernel size and stride. Other arguments are `VectorEncoder`'s.
    """

    def __init__(
        self, filters: Sequence[Sequence[int]] = _NATURE_FILTERS, hidden_units: Sequence[int] = (512,), **kwargs: Any
    ) -> None:
        super().__init__(hidden_units, **kwargs)
        self.filters = tuple(map(tuple, filters))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"filters": self.filters}

    def _convolutions(self, x_shape: Sequence[int]) -> list[keras.Layer]:
        if len(x_shape) != 4:
            raise ValueError(f"{type(self).__name__} needs images [B, height, width, channels]; got shape {x_shape}")
        options = {"activation": self.activation, "data_format": "channels_last", "dtype": self.dtype_policy}
        return [Convolution(channels, size, stride, **options) for channels, size, stride in self.filters]


@keras.saving.register_keras_serializable("tfrl")
class VectorEncoderWithAction(VectorEncoder):
    """Called with `(x, action)`. The action joins the input of the dense layers."""

    def build(self, x_shape: Any, action_shape: Any) -> None:  # type: ignore[override]
        self._build(x_shape, math.prod(action_shape[1:]))

    def call(self, x: tf.Tensor, action: tf.Tensor, training: bool = False) -> tf.Tensor:  # type: ignore[override]
        joined = tf.concat([self._flatten(x, training), _rows(tf.cast(action, self.compute_dtype))], axis=1)
        return _chain(self.dense, joined, training)


@keras.saving.register_keras_serializable("tfrl")
class PixelEncoderWithAction(PixelEncoder, VectorEncoderWithAction):
    """Called with `(x, action)`. The action joins the convolutions' output."""


class Convolution(keras.layers.Conv2D):
    """Square, channels last, and with no padding."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not training or tf.config.list_logical_devices("GPU"):  # There, cuDNN's own gradients are the fast ones.
            return super().call(inputs)
        return self.activation(convolve(inputs, tf.convert_to_tensor(self.kernel), self.strides[0]) + self.bias)


def is_image(observation_spec: Any) -> bool:
    """Whether it is an image large enough for the default filters."""
    shape = getattr(observation_spec, "shape", ())
    return len(shape) == 3 and min(shape[:2]) >= _SMALLEST_IMAGE


def default_encoder(observation_spec: Any) -> keras.Layer:
    return PixelEncoder() if is_image(observation_spec) else VectorEncoder()


def _chain(layers: Sequence[keras.Layer], x: Any, training: bool) -> Any:
    for layer in layers:
        x = layer(x, training=training)
    return x


def _rows(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, math.prod(x.shape[1:])])
