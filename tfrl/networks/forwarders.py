"""What an agent talks to in place of a head, so that it need not know which head it has.

Axes: B batch, A actions, N quantiles, M target quantiles. A mean head counts as having one quantile.
"""

import abc
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl.faults import check
from tfrl.ops import quantile_huber_loss

_REDUCTIONS = {"mean": tf.reduce_mean, "sum": tf.reduce_sum, "none": lambda errors: errors[:, None]}


class QFunctionForwarder(abc.ABC):
    def __init__(self, q_func: Callable[..., Any]) -> None:
        self.q_func = q_func

    def compute_expected_q(self, *inputs: Any) -> tf.Tensor:
        """[B,A] from `(x)` if actions are discrete, and [B,1] from `(x, action)` if they are continuous."""
        return self.q_func(*inputs, training=False).q_value

    def compute_target(self, x: Any, action: Any = None) -> tf.Tensor:
        """[B,N] for the given actions, or [B,A,N] for all discrete actions."""
        return self._atoms(x, action, training=False)

    def compute_error(
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        target: Any,
        terminals: Any,
        gamma: Any = 0.99,
        reduction: str = "mean",
        training: bool = False,
    ) -> tf.Tensor:
        """The loss against `rewards + gamma · (1 − terminals) · target`, through which no gradient flows.

        Args:
            observations: A batch for the head.
            actions: [B] or [B,1] if discrete; whatever the encoder takes if continuous.
            rewards: [B] or [B,1].
            target: [B,M].
            terminals: [B] or [B,1].
            gamma: A scalar, [B] or [B,1].
            reduction: "mean" or "sum" for a scalar; "none" for [B,1].
            training: Keras' flag, for dropout and batch normalisation.
        """
        if reduction not in _REDUCTIONS:
            raise ValueError(f"reduction must be one of {', '.join(_REDUCTIONS)}; got {reduction!r}")
        atoms = tf.cast(self._atoms(observations, actions, training), tf.float32)
        target, gamma = tf.cast(target, tf.float32), tf.cast(gamma, tf.float32)
        if not target.shape.is_compatible_with([atoms.shape[0], None]):
            raise ValueError(f"target must be [B,M] with B = {atoms.shape[0]}; got shape {target.shape}")
        if gamma.shape.rank:
            gamma = _column(gamma, "gamma", atoms)
        rewards = _column(tf.cast(rewards, tf.float32), "rewards", atoms)
        terminals = _column(tf.cast(terminals, tf.float32), "terminals", atoms)
        returns = tf.stop_gradient(rewards + gamma * (1 - terminals) * target)
        return _REDUCTIONS[reduction](self._loss(atoms, returns))

    @abc.abstractmethod
    def _atoms(self, x: Any, action: Any, training: bool) -> tf.Tensor: ...

    @abc.abstractmethod
    def _loss(self, atoms: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        """From [B,N] and [B,M] to [B]."""


class DiscreteQRQFunctionForwarder(QFunctionForwarder):
    """The quantile Huber loss on the quantiles of the action taken."""

    def _atoms(self, x: Any, action: Any, training: bool) -> tf.Tensor:
        return _take(self.q_func(x, training=training).quantiles, action)

    def _loss(self, atoms: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        return quantile_huber_loss(atoms, returns)


class ContinuousQRQFunctionForwarder(QFunctionForwarder):
    """The quantile Huber loss."""

    def _atoms(self, x: Any, action: Any, training: bool) -> tf.Tensor:
        return self.q_func(x, _required(action), training=training).quantiles

    def _loss(self, atoms: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        return quantile_huber_loss(atoms, returns)


class DiscreteMeanQFunctionForwarder(QFunctionForwarder):
    """The Huber loss against the targets' mean, as in DQN."""

    def _atoms(self, x: Any, action: Any, training: bool) -> tf.Tensor:
        return _take(self.q_func(x, training=training).q_value[..., None], action)

    def _loss(self, atoms: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        error = tf.reduce_mean(returns, axis=1) - atoms[:, 0]
        clipped = tf.stop_gradient(tf.clip_by_value(error, -1.0, 1.0))
        return clipped * (error - 0.5 * clipped)


class DiscreteSquaredErrorForwarder(DiscreteMeanQFunctionForwarder):
    """The squared error against the targets' mean."""

    def _loss(self, atoms: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        return tf.square(tf.reduce_mean(returns, axis=1) - atoms[:, 0])


class ContinuousMeanQFunctionForwarder(QFunctionForwarder):
    """The squared error against the targets' mean."""

    def _atoms(self, x: Any, action: Any, training: bool) -> tf.Tensor:
        return self.q_func(x, _required(action), training=training).q_value

    def _loss(self, atoms: tf.Tensor, returns: tf.Tensor) -> tf.Tensor:
        return tf.square(tf.reduce_mean(returns, axis=1) - atoms[:, 0])


def _column(values: tf.Tensor, name: str, batch: tf.Tensor) -> tf.Tensor:
    """One value for each row of `batch`, as [B,1], which cannot broadcast along another axis."""
    rows = batch.shape[0]
    if not (values.shape.is_compatible_with([rows]) or values.shape.is_compatible_with([rows, 1])):
        raise ValueError(f"{name} must be [B] or [B,1] with B = {rows}; got shape {values.shape}")
    return tf.reshape(values, [tf.shape(batch)[0], 1])


def _take(atoms: tf.Tensor, action: Any) -> tf.Tensor:
    """From [B,A,N] to the [B,N] of each row's action."""
    if action is None:
        return atoms
    n_actions = atoms.shape[1]
    action = _column(tf.convert_to_tensor(action), "actions", atoms)
    chosen = action == tf.cast(tf.range(n_actions), action.dtype)  # [B,A]
    known = tf.reduce_any(chosen, axis=1, keepdims=True)
    check(known, f"an action is out of range: expected 0 to {n_actions - 1}")
    index = tf.clip_by_value(tf.cast(action[:, 0], tf.int32), 0, n_actions - 1)

    @tf.custom_gradient  # A gather's own gradient is a scatter, which XLA runs row by row.
    def gather(atoms: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        taken = tf.gather(atoms, index, batch_dims=1)
        return taken, lambda upstream: tf.where(chosen[..., None], upstream[:, None], tf.zeros([], atoms.dtype))

    # A wide `DiscreteQRQFunction` offers a way that leaves the other actions out.
    taken = atoms.of_action(index) if hasattr(atoms, "of_action") else gather(atoms)
    # Under a user's own `jit_compile` the check is dropped, and NaN stands in for it.
    return taken * tf.cast(tf.where(known, 1.0, math.nan), atoms.dtype)


def _required(action: Any) -> Any:
    if action is None:
        raise ValueError("a continuous Q-function needs the action; got None")
    return action
