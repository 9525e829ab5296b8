"""The lagging copy of a network that bootstrapped targets come from."""

from typing import Any

import keras
import tensorflow as tf

from tfrl.faults import check_counts, check_fractions
from tfrl.state import Stateful


class TargetNetwork(Stateful):
    """Calls a built layer with a second set of weights. Nothing is cloned, so the layer needs no `get_config`.

    Every `period` updates, the copy moves a share `tau` of the way to the layer: 1 is a hard update.
    """

    def __init__(self, network: keras.Layer, tau: float = 1.0, period: int = 1) -> None:
        check_counts(1, target_update_period=period)
        check_fractions(target_update_tau=tau)
        self._network, self._tau, self._period = network, tau, period
        self.weights = [tf.Variable(weight.value, trainable=False) for weight in network.weights]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with keras.StatelessScope(list(zip(self._network.weights, self.weights, strict=True))):
            return self._network(*args, **kwargs)

    def update(self, updates: tf.Tensor) -> None:
        """Call it before each update, with the number made so far. Before the first it is a whole copy."""

        def follow() -> None:
            for copy, weight in zip(self.weights, self._network.weights, strict=True):
                soft = self._tau < 1 and copy.dtype.is_floating
                moved = copy + self._tau * (weight.value - copy) if soft else None
                copy.assign(tf.where(updates == 0, weight.value, moved) if soft else weight.value)

        if self._period == 1:
            follow()
        else:
            tf.cond(updates % self._period == 0, follow, lambda: None)
