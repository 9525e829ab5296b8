"""Q heads: one dense layer on an encoder's features. Axes: B batch, A actions, N quantiles."""

import functools
from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from tfrl.execution import for_cpu_xla
from tfrl.faults import check_counts, check_fractions, check_sizes
from tfrl.networks import forwarders
from tfrl.networks.encoders import Dense
from tfrl.networks.features import as_rows
from tfrl.ops import quantile_midpoints
from tfrl.ops.grouped import grouped_affine, rows_per_tile
from tfrl.ops.products import affine


class QFunctionOutput(NamedTuple):
    """Discrete: [B,A], [B,A,N] and [1,N]. Continuous: [B,1], [B,N] and [1,N]. A mean head leaves two empty."""

    q_value: Any
    quantiles: Any = ()
    taus: Any = ()


class QFunction(keras.Layer):
    """What the heads share. `sizes` are the head's other arguments, by name."""

    forwarder_class: ClassVar[type[forwarders.QFunctionForwarder]]
    begins_with_encoder = True

    def __init__(self, encoder: keras.Layer, sizes: dict[str, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_counts(1, **sizes)
        if not isinstance(encoder, keras.Layer):
            raise ValueError(f"encoder must be a Keras layer, such as VectorEncoder(); got {encoder!r}")
        self.encoder = encoder
        self._sizes = sizes
        self._feature_shape: Any = None

    def build_for(self, *inputs: Any) -> None:
        """Builds it on a real batch. Keras would give the encoder shapes alone, and so floats in place of integers."""
        if not self.built:
            self._feature_shape = getattr(self._features(list(inputs), training=False), "shape", ())
        self(*inputs)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"encoder": keras.saving.serialize_keras_object(self.encoder), **self._sizes}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> QFunction:
        return cls(**config | {"encoder": keras.saving.deserialize_keras_object(config["encoder"])})

    def _build(self, units: int, *shapes: Any) -> None:
        shape = self._feature_shape
        if shape is None:
            shape = self._features([keras.tree.map_shape_structure(keras.KerasTensor, x) for x in shapes]).shape
        if len(shape) != 2:
            raise ValueError(f"encoder must give features [B,D]; got shape {shape}")
        self.dense = Dense(units, dtype=self.variable_dtype)  # Three digits are too few for a value.
        self.dense.build((None, shape[1]))

    def _values(self, *inputs: Any, training: bool) -> tf.Tensor:
        return self.dense(self._features(list(inputs), training=training), training=training)

    def _features(self, inputs: list[Any], **options: Any) -> tf.Tensor:
        if len(inputs) > 1 and isinstance(self.encoder, keras.Sequential):
            return self.encoder(tf.concat([as_rows(x, tf.float32) for x in tf.nest.flatten(inputs)], 1), **options)
        if len(inputs) > 1 and isinstance(self.encoder, keras.Function):  # A functional model takes them as one list.
            return self.encoder(inputs, **options)
        return self.encoder(*inputs, **options)


def _with_quantiles(quantiles: tf.Tensor, keepdims: bool) -> QFunctionOutput:
    taus = tf.constant(quantile_midpoints(quantiles.shape[-1])[None])
    return QFunctionOutput(tf.reduce_mean(quantiles, axis=-1, keepdims=keepdims), quantiles, taus)


class _DiscreteQFunction(QFunction):
    """A dueling head (Wang et al., 2016) gives each action's advantage and then the state's value, and adds them."""

    def __init__(self, encoder: keras.Layer, sizes: dict[str, int], dueling: bool, **kwargs: Any) -> None:
        super().__init__(encoder, sizes, **kwargs)
        self.action_size, self._atoms, self.dueling = sizes["action_size"], sizes.get("n_quantiles", 1), dueling

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"dueling": self.dueling}

    def build(self, x_shape: Any) -> None:
        self._build((self.action_size + self.dueling) * self._atoms, x_shape)

    def _by_action(self, values: tf.Tensor) -> tf.Tensor:
        """The dense layer's outputs, or its weights, as [_,A,N]."""
        values = tf.reshape(values, [-1, self.action_size + self.dueling, self._atoms])
        if not self.dueling:
            return values
        return values[:, -1:] + values[:, :-1] - tf.reduce_mean(values[:, :-1], axis=1, keepdims=True)


@keras.saving.register_keras_serializable("tfrl")
class DiscreteQRQFunction(_DiscreteQFunction):
    """N quantiles of each action's return, laid out action by action."""

    forwarder_class = forwarders.DiscreteQRQFunctionForwarder

    def __init__(
        self, encoder: keras.Layer, action_size: int, n_quantiles: int = 32, dueling: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(encoder, {"action_size": action_size, "n_quantiles": n_quantiles}, dueling, **kwargs)
        self.n_quantiles = n_quantiles

    def call(self, x: Any, training: bool = False) -> QFunctionOutput:
        features = self._features([x], training=training)
        output = _with_quantiles(self._by_action(self.dense(features, training=training)), keepdims=False)
        plain = type(self.dense) is Dense and self.dense.use_bias and self.dense.activation is keras.activations.linear
        return self._with_shortcuts(output, features) if plain and for_cpu_xla() else output

    def _with_shortcuts(self, output: QFunctionOutput, features: tf.Tensor) -> QFunctionOutput:
        """Learning needs only the means, and one action's quantiles. If nothing reads the rest, XLA leaves them out.

        `quantiles.of_action(index)` gives one action's. A tensor that a subclass derives from them lacks it.
        """
        size = rows_per_tile(features.shape[0] or 0, self.dense.kernel.shape[0], self.action_size, self.n_quantiles)
        if not size:
            return output
        kernel, bias = self._by_action(self.dense.kernel), self._by_action(self.dense.bias)[0]
        features = tf.cast(features, kernel.dtype)
        output.quantiles.of_action = functools.partial(grouped_affine, features, kernel, bias, size=size)
        shares = tf.constant(1 / self.n_quantiles, kernel.dtype, [self.n_quantiles, 1])  # Quicker than `reduce_mean`.
        mean_kernel = tf.reshape(tf.reshape(kernel, [-1, self.n_quantiles]) @ shares, [-1, self.action_size])
        return output._replace(q_value=affine(features, mean_kernel, tf.reduce_mean(bias, axis=-1)))


@keras.saving.register_keras_serializable("tfrl")
class ContinuousQRQFunction(QFunction):
    """N quantiles of the return, on an encoder that takes the action too."""

    forwarder_class = forwarders.ContinuousQRQFunctionForwarder

    def __init__(self, encoder: keras.Layer, n_quantiles: int = 32, **kwargs: Any) -> None:
        super().__init__(encoder, {"n_quantiles": n_quantiles}, **kwargs)
        self.n_quantiles = n_quantiles

    def build(self, x_shape: Any, action_shape: Any) -> None:
        self._build(self.n_quantiles, x_shape, action_shape)

    def call(self, x: Any, action: tf.Tensor, training: bool = False) -> QFunctionOutput:
        return _with_quantiles(self._values(x, action, training=training), keepdims=True)


@keras.saving.register_keras_serializable("tfrl")
class DiscreteMeanQFunction(_DiscreteQFunction):
    """Each action's expected return."""

    forwarder_class = forwarders.DiscreteMeanQFunctionForwarder

    def __init__(self, encoder: keras.Layer, action_size: int, dueling: bool = False, **kwargs: Any) -> None:
        super().__init__(encoder, {"action_size": action_size}, dueling, **kwargs)

    def call(self, x: Any, training: bool = False) -> QFunctionOutput:
        return QFunctionOutput(self._by_action(self._values(x, training=training))[..., 0])


@keras.saving.register_keras_serializable("tfrl")
class ContinuousMeanQFunction(QFunction):
    """The expected return, on an encoder that takes the action too."""

    forwarder_class = forwarders.ContinuousMeanQFunctionForwarder

    def __init__(self, encoder: keras.Layer, **kwargs: Any) -> None:
        super().__init__(encoder, {}, **kwargs)

    def build(self, x_shape: Any, action_shape: Any) -> None:
        self._build(1, x_shape, action_shape)

    def call(self, x: Any, action: tf.Tensor, training: bool = False) -> QFunctionOutput:
        return QFunctionOutput(self._values(x, action, training=training))


class ModelQFunction(QFunction):
    """A whole Keras model that gives Q-values [B,A], with no layer added. Its loss is the squared error."""

    forwarder_class = forwarders.DiscreteSquaredErrorForwarder

    def __init__(self, encoder: keras.Layer, action_size: int, **kwargs: Any) -> None:
        super().__init__(encoder, {"action_size": action_size}, **kwargs)
        self.action_size = action_size

    def build(self, x_shape: Any) -> None:
        pass

    def call(self, x: Any, training: bool = False) -> QFunctionOutput:
        values = self.encoder(x, training=training)
        shape = getattr(values, "shape", None)
        if shape is None or shape[1:] != [self.action_size]:
            raise ValueError(f"model must give Q-values [B,{self.action_size}]; got {shape or type(values).__name__}")
        return QFunctionOutput(tf.cast(values, tf.float32))


def checked_cvar_alpha(alpha: float, has_quantiles: bool) -> float:
    check_sizes(cvar_alpha=alpha)
    check_fractions(cvar_alpha=alpha)
    if alpha < 1 and not has_quantiles:
        raise ValueError("cvar_alpha needs a quantile head: a mean says nothing about risk")
    return alpha
