"""Keras optimizers that Keras lacks."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.faults import check_fractions, check_sizes


@keras.saving.register_keras_serializable("tfrl")
class DecayedAdagrad(keras.optimizers.Optimizer):
    """`m ← decay·m + (1 − decay)·g²`, then `w ← w − learning_rate·g / (√m + epsilon)`.

    Keras' RMSprop differs: its epsilon is under the root. Other arguments are those of every Keras optimizer.
    """

    def __init__(self, learning_rate: Any = 1e-4, decay: float = 0.95, epsilon: float = 1e-6, **kwargs: Any) -> None:
        check_fractions(decay=decay)
        check_sizes(epsilon=epsilon)
        super().__init__(learning_rate, **kwargs)
        self.decay, self.epsilon = decay, epsilon

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._moments = self.add_optimizer_variables(variables, "moment")

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, learning_rate: tf.Tensor) -> None:
        gradient = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)  # An embedding's comes as slices.
        moment = self._moments[self._get_variable_index(variable)]
        self.assign(moment, self.decay * moment + (1 - self.decay) * tf.square(gradient))
        self.assign_sub(variable, tf.cast(learning_rate, variable.dtype) * gradient / (tf.sqrt(moment) + self.epsilon))

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"decay": self.decay, "epsilon": self.epsilon}
