"""Layers from a batch of observations, and perhaps actions, to features [B,D].

Sublayers are made in `build`, so that the agent that builds an encoder fixes its weights with its own seed.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl import bfloat16
from tfrl.execution import for_cpu_xla
from tfrl.faults import check_counts
from tfrl.images import channels_last, has_image, holds_images, is_image, shorter_side
from tfrl.networks.features import as_rows, bounds_of
from tfrl.ops.convolution import convolve
from tfrl.ops.products import affine
from tfrl.ops.winograd import best_tile, convolve_in_tiles

_NATURE_FILTERS = ((32, 8, 4), (64, 4, 2), (64, 3, 1))


@keras.saving.register_keras_serializable("tfrl")
class VectorEncoder(keras.Layer):
    """Dense layers on the flattened observation. uint8 images are scaled to [0, 1].

    The parts of a dict or tuple are joined, each large image after a `PixelEncoder` of its own.

    Args:
        hidden_units: The width of each dense layer.
        activation: A Keras activation, or its name.
        layer_norm: Whether to normalise each dense layer's output before its activation.
        preprocessing: A layer that sees the observation first, such as `keras.layers.Normalization`.
        bounds: For each part that is bounded integers, its bounds. An agent fills these in, with `expect`.
    """

    def __init__(
        self,
        hidden_units: Sequence[int] = (256, 256),
        activation: Any = "relu",
        layer_norm: bool = False,
        preprocessing: keras.Layer | None = None,
        bounds: Sequence[Any] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(hidden_units, Sequence):
            raise ValueError(f"hidden_units must be a list of widths, such as (64, 64); got {hidden_units!r}")
        check_counts(1, **{f"hidden_units[{i}]": units for i, units in enumerate(hidden_units)})
        self.hidden_units = tuple(hidden_units)
        self.activation = keras.activations.get(activation)
        self.layer_norm = layer_norm
        self.preprocessing, self.bounds = preprocessing, bounds

    def expect(self, observation_spec: Any) -> None:
        """Says what the input will be. It has no effect once the layer is built, or if it has `preprocessing`."""
        if not self.built and self.preprocessing is None:
            self.bounds = [bounds_of(spec) for spec in tf.nest.flatten(observation_spec)]

    def build(self, x_shape: Any) -> None:
        self._build(x_shape, action_width=0)

    def call(self, x: Any, training: bool = False) -> tf.Tensor:
        return _chain(self.dense, self._flatten(x, training), training)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "hidden_units": self.hidden_units,
            "activation": keras.activations.serialize(self.activation),
            "layer_norm": self.layer_norm,
            "preprocessing": keras.saving.serialize_keras_object(self.preprocessing),
            "bounds": keras.tree.map_structure(lambda x: x, list(self.bounds)),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> VectorEncoder:
        return cls(**config | {"preprocessing": keras.saving.deserialize_keras_object(config["preprocessing"])})

    def _convolutions(self, shape: Sequence[int]) -> list[keras.Layer]:
        return []

    def _fronts(self, shapes: list[Sequence[int]]) -> list[list[keras.Layer]]:
        """What each part of a dict or tuple goes through."""
        options = {"hidden_units": (256,), "activation": self.activation, "dtype": self.dtype_policy}
        return [[PixelEncoder(**options)] if holds_images(shape) else [] for shape in shapes]

    def _build(self, x_shape: Any, action_width: int) -> None:
        x = keras.tree.map_shape_structure(keras.KerasTensor, x_shape)
        x = x if self.preprocessing is None else self.preprocessing(x)
        parts = tf.nest.flatten(x)
        nested = keras.tree.is_nested(x)
        self.fronts = self._fronts([part.shape for part in parts]) if nested else [self._convolutions(x.shape)]
        dense = []
        for units in self.hidden_units:
            dense.append(Dense(units, dtype=self.dtype_policy))
            if self.layer_norm:
                dense.append(keras.layers.LayerNormalization(dtype=self.dtype_policy))
            dense.append(keras.layers.Activation(self.activation, dtype=self.dtype_policy))
        self.dense = dense
        width = 0
        for part, front, bounds in self._each(parts):
            with tf.init_scope():
                zeros = tf.zeros([1, *part.shape[1:]])
                shape = (channels_last(zeros) if front else as_rows(zeros, tf.float32, bounds)).shape
            width += math.prod(_chain(front, keras.KerasTensor([None, *shape[1:]]), training=False).shape[1:])
        _chain(self.dense, keras.KerasTensor([None, width + action_width]), training=False)

    def _flatten(self, x: Any, training: bool) -> tf.Tensor:
        def scaled(part: tf.Tensor) -> tf.Tensor:
            return tf.cast(part, self.compute_dtype) / 255 if part.dtype == tf.uint8 and part.shape.rank > 2 else part

        x = keras.tree.map_structure(scaled, x)
        if self.preprocessing is not None:
            x = self.preprocessing(x, training=training)
        rows = [
            as_rows(_chain(front, tf.cast(channels_last(part), self.compute_dtype), training), self.compute_dtype)
            if front
            else as_rows(part, self.compute_dtype, bounds)
            for part, front, bounds in self._each(tf.nest.flatten(x))
        ]
        return tf.concat(rows, axis=1)

    def _each(self, parts: list[Any]) -> Iterator[tuple[Any, list[keras.Layer], Any]]:
        return zip(parts, self.fronts, self.bounds or [None] * len(parts), strict=True)


@keras.saving.register_keras_serializable("tfrl")
class PixelEncoder(VectorEncoder):
    """Convolutions, then dense layers (Mnih et al., 2015). Images may have their channels or frames first, or none.

    `filters` gives each convolution's channels, kernel size and stride. Each image in a dict or tuple that they fit
    gets its own. Other arguments are `VectorEncoder`'s.
    """

    def __init__(
        self, filters: Sequence[Sequence[int]] = _NATURE_FILTERS, hidden_units: Sequence[int] = (512,), **kwargs: Any
    ) -> None:
        super().__init__(hidden_units, **kwargs)
        self.filters = tuple(map(tuple, filters))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"filters": self.filters}

    def _convolutions(self, shape: Sequence[int]) -> list[keras.Layer]:
        if len(shape) < 3:
            raise ValueError(f"{type(self).__name__} needs images [B, height, width, channels]; got shape {shape}")
        if not self._fits(shape):
            raise ValueError(f"the filters {self.filters} leave nothing of images {shape[1:]}: give smaller ones")
        options = {"activation": self.activation, "data_format": "channels_last", "dtype": self.dtype_policy}
        return [Convolution(channels, size, stride, **options) for channels, size, stride in self.filters]

    def _fronts(self, shapes: list[Sequence[int]]) -> list[list[keras.Layer]]:
        images = [holds_images(shape) or (len(shape) > 2 and self._fits(shape)) for shape in shapes]
        if not any(images):
            raise ValueError(f"no part of the observation is an image that the filters {self.filters} fit: {shapes}")
        return [self._convolutions(shape) if image else [] for shape, image in zip(shapes, images, strict=True)]

    def _fits(self, shape: Sequence[int]) -> bool:
        side = shorter_side(shape[1:])
        for _, size, stride in self.filters:
            side = (side - size) // stride + 1
        return side > 0


@keras.saving.register_keras_serializable("tfrl")
class VectorEncoderWithAction(VectorEncoder):
    """Called with `(x, action)`. The action joins the input of the dense layers."""

    def build(self, x_shape: Any, action_shape: Any) -> None:  # type: ignore[override]
        self._build(x_shape, math.prod(action_shape[1:]))

    def call(self, x: Any, action: tf.Tensor, training: bool = False) -> tf.Tensor:  # type: ignore[override]
        joined = tf.concat([self._flatten(x, training), as_rows(action, self.compute_dtype)], axis=1)
        return _chain(self.dense, joined, training)


@keras.saving.register_keras_serializable("tfrl")
class PixelEncoderWithAction(PixelEncoder, VectorEncoderWithAction):
    """Called with `(x, action)`. The action joins the convolutions' output."""


class Convolution(keras.layers.Conv2D):
    """Square, channels last, and with no padding."""

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if _takes_own_form(inputs, training):
            arguments = inputs, tf.convert_to_tensor(self.kernel), self.strides[0]
            if tile := best_tile(*arguments, training):
                return self.activation(convolve_in_tiles(*arguments, tile) + self.bias)
            if training:
                return self.activation(convolve(*arguments) + self.bias)
        return super().call(inputs)


class Dense(keras.layers.Dense):
    """Keras' layer, with the product that is quickest in the training loop."""

    def add_weight(self, *args: Any, **kwargs: Any) -> keras.Variable:
        """In full precision, its weights stay so when a layer in mixed precision reads them."""
        return super().add_weight(*args, **{"autocast": self.compute_dtype != self.variable_dtype} | kwargs)

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (_takes_own_form(inputs, training) and inputs.shape.rank == 2 and self.use_bias):
            return super().call(inputs)
        inputs = tf.cast(inputs, self.compute_dtype)  # Keras casts only floats.
        return self.activation(affine(inputs, tf.convert_to_tensor(self.kernel), tf.convert_to_tensor(self.bias)))


def default_encoder(observation_spec: Any, layer_norm: bool = False) -> keras.Layer:
    """`layer_norm` is for observations that are not one image."""
    encoder = PixelEncoder() if is_image(observation_spec) else VectorEncoder(layer_norm=layer_norm)
    return expecting(encoder, observation_spec)


def shared_encoder(observation_spec: Any, layer_norm: bool = False) -> keras.Layer | None:
    """For an actor and a critic: convolutions are too costly to have twice, and dense layers are better apart."""
    if not has_image(observation_spec):
        return None
    kind = PixelEncoder if is_image(observation_spec) else functools.partial(VectorEncoder, (256,))
    return expecting(kind(layer_norm=layer_norm), observation_spec)


def expecting(layer: Any, observation_spec: Any) -> Any:
    """The layer, which is going to be called on such observations. If it begins with one of these, that is told."""
    if isinstance(layer, VectorEncoder):
        layer.expect(observation_spec)
    elif isinstance(layer, keras.Sequential) and layer.layers:
        expecting(layer.layers[0], observation_spec)
    elif getattr(layer, "begins_with_encoder", False):
        expecting(layer.encoder, observation_spec)
    return layer


def _takes_own_form(inputs: tf.Tensor, training: bool) -> bool:
    return for_cpu_xla() or (training and bfloat16.sums_coarsely(inputs))


def _chain(layers: Sequence[keras.Layer], x: Any, training: bool) -> Any:
    for layer in layers:
        x = layer(x, training=training)
    return x
