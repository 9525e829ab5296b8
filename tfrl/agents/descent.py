"""Gradient descent on a loss, in two halves that can run in different places."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl.agents.base import LossInfo
from tfrl.faults import check_finite, check_sizes
from tfrl.state import Stateful


class Descent(Stateful):
    """An optimizer, the weights that it trains, and perhaps a limit on their gradient's global norm."""

    def __init__(self, optimizer: Any, weights: Sequence[keras.Variable], clipping: float | None = None) -> None:
        if clipping is not None:
            check_sizes(gradient_clipping=clipping)
        if isinstance(optimizer, type):
            raise ValueError(f"optimizer must be an object: write {optimizer.__name__}() with parentheses")
        self.optimizer, self._clipping = keras.optimizers.get(optimizer), clipping
        if self.optimizer.built:
            raise ValueError("this optimizer already trains other weights: make a new one for each use")
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            raise ValueError("tfrl does not scale losses: use the plain optimizer, with mixed_bfloat16 and not float16")
        self._weights = list({id(weight): weight for weight in weights}.values())  # Networks may share layers.
        self.optimizer.build(self._weights)

    def gradients(self, loss: Callable[[], LossInfo]) -> tuple[list[tf.Tensor], LossInfo]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch([weight.value for weight in self._weights])
            info = loss()
        check_finite(info.loss, "loss")
        return tape.gradient(info.loss, self._weights, unconnected_gradients="zero"), info

    def apply(self, gradients: list[tf.Tensor]) -> None:
        if self._clipping is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self._clipping)
        self.optimizer.apply(gradients, self._weights)

    def step(self, loss: Callable[[], LossInfo]) -> LossInfo:
        gradients, info = self.gradients(loss)
        self.apply(gradients)
        return info


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """The mean of the rows [B] that have weight 1, or 0 if none has."""
    return tf.reduce_sum(weights * values) / tf.maximum(tf.reduce_sum(weights), 1.0)


def penalties(*layers: keras.Layer) -> tf.Tensor:
    """The sum of the layers' regularisers, in float32."""
    return sum(tf.cast(penalty, tf.float32) for layer in layers for penalty in layer.losses)
