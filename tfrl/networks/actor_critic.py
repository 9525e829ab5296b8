"""Models that give a policy's parameters and a state's value. Axes: B batch, P parameters."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl import specs
from tfrl.images import is_image
from tfrl.networks.encoders import Dense, PixelEncoder, VectorEncoder, expecting, shared_encoder


class Composite(keras.Layer):
    """A layer whose weights all belong to other layers, which build themselves when first called."""

    def build(self, x_shape: Any) -> None:
        pass


class Head(Composite):
    """`top` on an encoder's features."""

    begins_with_encoder = True

    def __init__(self, encoder: keras.Layer, top: keras.Layer) -> None:
        super().__init__()
        self.encoder, self.top = encoder, top

    def call(self, x: Any, training: bool = False) -> tf.Tensor:
        return self.top(self.encoder(x, training=training), training=training)


def dense_head(encoder: keras.Layer, units: int, gain: float = 1.0) -> Head:
    """One dense layer on the features, always in float32. A small `gain` starts a policy close to uniform."""
    initializer = keras.initializers.Orthogonal(gain)
    return Head(encoder, Dense(units, kernel_initializer=initializer, dtype="float32"))


class ActorCritic(Composite):
    """Gives `(actor(x), critic(x))`, where x is the observation or a shared encoder's features.

    A missing actor or critic is `hidden_units` with tanh, or on a shared encoder one dense layer. With none of the
    three, observations with images get a shared encoder.
    """

    def __init__(
        self,
        observation_spec: Any,
        n_parameters: int,
        actor: keras.Layer | None = None,
        critic: keras.Layer | None = None,
        encoder: keras.Layer | None = None,
        hidden_units: Sequence[int] = (64, 64),
    ) -> None:
        super().__init__()
        for name, part in {"actor_net": actor, "value_net": critic, "encoder": encoder}.items():
            if not isinstance(part, keras.Layer | None):
                raise ValueError(f"{name} must be a Keras layer or model; got {part!r}")
        if actor is critic is encoder is None:
            encoder = shared_encoder(observation_spec)

        def default(units: int, gain: float) -> Head:
            if encoder is None and is_image(observation_spec):
                return dense_head(PixelEncoder(), units, gain)
            return dense_head(VectorEncoder(hidden_units if encoder is None else (), "tanh"), units, gain)

        self.encoder = encoder
        self.actor = default(n_parameters, 0.01) if actor is None else actor
        self.critic = default(1, 1.0) if critic is None else critic
        for first in (self.actor, self.critic) if encoder is None else (encoder,):
            expecting(first, observation_spec)
        self.without_critic = self.actor if encoder is None else Head(encoder, self.actor)

    def call(self, x: Any, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
        x = x if self.encoder is None else self.encoder(x, training=training)
        return self.actor(x, training=training), self.critic(x, training=training)


def build_actor_critic(model: keras.Layer, observation_spec: Any, n_parameters: int) -> None:
    """Builds `model`, and refuses it unless it gives a pair of [B,P], and [B] or [B,1]."""
    if not isinstance(model, keras.Layer):
        raise ValueError(f"model must be a Keras layer or model; got {model!r}")
    outputs = model(specs.zeros(observation_spec, 1))
    shapes = [output.shape.as_list()[1:] for output in tf.nest.flatten(outputs)]
    if not isinstance(outputs, Sequence) or shapes not in ([[n_parameters], []], [[n_parameters], [1]]):
        raise ValueError(
            f"the actor must give [B,{n_parameters}] and the critic [B] or [B,1], as a pair in that order; "
            f"got rows of shape {' and '.join(map(str, shapes))}"
        )


def parameters_and_values(model: keras.Layer, x: Any, training: bool = False) -> tuple[tf.Tensor, tf.Tensor]:
    """Such a model's pair, as float32 [B,P] and [B]."""
    parameters, values = model(x, training=training)
    return tf.cast(parameters, tf.float32), tf.cast(tf.reshape(values, [-1]), tf.float32)
