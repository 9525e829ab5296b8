"""Gradient descent on a loss, in two halves that can run in different places."""

import contextvars
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfrl import replicas
from tfrl.agents.base import LossInfo
from tfrl.faults import check_finite, check_sizes, is_fatal
from tfrl.scopes import holding
from tfrl.state import Stateful, parts_of

_rows: contextvars.ContextVar[tf.Tensor] = contextvars.ContextVar("rows")  # Of the latest `weighted_mean`.


class Descent(Stateful):
    """An optimizer, the weights that it trains, and perhaps a limit on their gradient's global norm."""

    def __init__(self, optimizer: Any, weights: Sequence[Any], clipping: float | None = None) -> None:
        if clipping is not None:
            check_sizes(gradient_clipping=clipping)
        if isinstance(optimizer, type):
            raise ValueError(f"optimizer must be an object: write {optimizer.__name__}() with parentheses")
        self.optimizer, self._clipping = keras.optimizers.get(optimizer), clipping
        if self.optimizer.built:
            raise ValueError("this optimizer already trains other weights: make a new one for each use")
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            raise ValueError("tfrl does not scale losses: use the plain optimizer, with mixed_bfloat16 and not float16")
        if (rate := float(self.optimizer.learning_rate)) < 0:
            raise ValueError(f"the learning rate cannot be negative; got {rate:g}")
        self._weights = list({id(weight): weight for weight in weights}.values())  # Networks may share layers.
        self.optimizer.build(self._weights)
        self._replica = replicas.current()

    def gradients(self, loss: Callable[[], LossInfo]) -> tuple[list[tf.Tensor], LossInfo]:
        """With replicas, the gradients and the scalar figures are those of all their rows together."""
        if self._replica.count == 1:
            return self._own_gradients(loss)[:2]

        def packed() -> tuple[tf.Tensor, LossInfo]:
            gradients, info, rows = self._own_gradients(loss)
            parts = [*gradients, *(x for x in tf.nest.flatten(info) if x.shape == []), 1.0]
            return rows * tf.concat(
                [tf.reshape(tf.cast(tf.convert_to_tensor(x), tf.float32), [-1]) for x in parts], 0
            ), info

        own, info = self._replica.between_sums(packed)
        total = self._replica.sum(own)
        sizes = [math.prod(weight.shape) for weight in self._weights]
        *flat, figures = tf.split(tf.math.divide_no_nan(total[:-1], total[-1]), [*sizes, -1])
        scalars = iter(tf.unstack(figures))
        info = tf.nest.map_structure(lambda x: next(scalars) if x.shape == [] else x, info)
        return [tf.cast(tf.reshape(x, w.shape), w.dtype) for x, w in zip(flat, self._weights, strict=True)], info

    def apply(self, gradients: list[tf.Tensor]) -> None:
        def move() -> None:
            clipped = gradients if self._clipping is None else tf.clip_by_global_norm(gradients, self._clipping)[0]
            self.optimizer.apply(clipped, self._weights)

        self._replica.between_sums(move)

    def step(self, loss: Callable[[], LossInfo]) -> LossInfo:
        gradients, info = self.gradients(loss)
        self.apply(gradients)
        return info

    def _own_gradients(self, loss: Callable[[], LossInfo]) -> tuple[list[tf.Tensor], LossInfo, tf.Tensor]:
        """The last is the number of rows that the loss is a mean over."""
        variables = [x.value if isinstance(x, keras.Variable) else x for x in self._weights]
        with holding(_rows, tf.constant(1.0)), tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            info = loss()
            rows = _rows.get()
        sound = check_finite(info.loss, "loss")
        gradients = tape.gradient(info.loss, variables, unconnected_gradients="zero")
        if not is_fatal():  # Compiled code raises only afterwards, and one bad batch must not ruin the weights.
            gradients = [tf.where(sound, x, tf.zeros([], x.dtype)) for x in gradients]
        return gradients, info, rows


def refuse_untrained(agent: Stateful) -> None:
    """A layer that a subclass adds after `super().__init__` is not among the weights of its parent's optimizer."""
    optimizers = parts_of(agent, keras.optimizers.Optimizer).values()
    trained = {id(weight) for optimizer in optimizers for weight in optimizer._trainable_variables}
    for path, layer in parts_of(agent, keras.Layer).items():
        if trained and not trained.issuperset(map(id, layer.trainable_weights)):
            raise ValueError(
                f"no optimizer trains all the weights of {type(agent).__name__}'s {path}: give them a Descent, or make "
                "them part of a network that has one. If they are not to learn by gradients, set trainable = False"
            )


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """The mean of the rows [B] that have weight 1, or 0 if none has."""
    rows = tf.reduce_sum(weights)
    _rows.set(rows)
    return tf.reduce_sum(weights * values) / tf.maximum(rows, 1.0)


def penalties(*layers: keras.Layer) -> tf.Tensor:
    """The sum of the layers' regularisers, in float32."""
    return sum(tf.cast(penalty, tf.float32) for layer in layers for penalty in layer.losses)
