"""Discounted returns and advantages. Axes: B batch, T time."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.faults import check, check_fractions
from tfrl.ops.sizes import rounded_up

_common_shapes: set[tuple[int, ...]] = set()


def discount_reward(
    reward: Any, sequence_length: Any = None, discount: Any = 1.0, normalize: bool = False
) -> tf.Tensor:
    """[B,T]: `out[t] = reward[t] + discount · out[t+1]`, and 0 past each sequence's length.

    Args:
        reward: [B,T]; or [B] for one reward at each sequence's last step, and then T is the longest length.
        sequence_length: [B], each from 0 to T. Without it, every sequence of a [B,T] reward is whole.
        discount: A scalar from 0 to 1.
        normalize: Whether to give the steps inside the sequences mean 0 and standard deviation 1.
    """
    reward = _floats(reward)
    if reward.shape.rank not in (1, 2):
        raise ValueError(f"reward must be [B] or [B,T]; got shape {reward.shape}")
    if isinstance(discount, int | float):
        check_fractions(discount=discount)
        discount = tf.constant(np.float64(discount))
    else:
        discount = tf.cast(tf.ensure_shape(discount, []), tf.float64)
        check((discount >= 0) & (discount <= 1), "discount must be a number from 0 to 1")
    lengths = _lengths(sequence_length, reward)
    if reward.shape.rank == 1:
        last = tf.range(tf.maximum(tf.reduce_max(lengths), 0)) == lengths[:, None] - 1
        reward = tf.where(last, reward[:, None], tf.zeros([], reward.dtype))
    returns = _standardized_returns if normalize else _returns
    if _is_common(reward.shape):
        return _under_xla(returns, reward, lengths, discount)
    shape = tf.shape(reward)
    padding = tf.stack([[0, 0], rounded_up(tf.maximum(shape, 16)) - shape], axis=1)
    lengths = tf.pad(tf.where(lengths <= tf.cast(shape[1], tf.int64), lengths, -1), padding[:1])
    padded = _under_xla(returns, tf.pad(reward, padding), lengths, discount)
    return tf.ensure_shape(tf.slice(padded, [0, 0], shape), reward.shape)


def generalized_advantage_estimation(
    values: Any,
    final_value: Any,
    discounts: Any,
    rewards: Any,
    td_lambda: float = 1.0,
    time_major: bool = True,
    valid: Any = None,
) -> tf.Tensor:
    """`A[t] = δ[t] + discounts[t] · λ · A[t+1]`, where δ is the one-step error (Schulman et al., 2016, equation 16).

    Args:
        values: V(s[t]). As in TF-Agents the shape is [T,B], or [B,T] if not `time_major`. The result has it too.
        final_value: [B], the value after the last step.
        discounts: Each step's discount, γ included: 0 where an episode terminates.
        rewards: Each step's reward.
        td_lambda: λ.
        time_major: Whether time is the first axis.
        valid: False for steps to leave out, such as boundary steps. Their advantage is 0, and none passes through.
    """
    check_fractions(td_lambda=td_lambda)
    values = _floats(values)
    valid = tf.ones_like(values) if valid is None else valid
    final_value, *steps = (tf.cast(_floats(x), values.dtype) for x in (final_value, discounts, rewards, valid))
    for name, step in zip(("discounts", "rewards", "valid"), steps, strict=True):
        if values.shape.rank != 2 or not step.shape.is_compatible_with(values.shape):
            raise ValueError(f"values and {name} must have the same two axes; got {values.shape} and {step.shape}")
    values, discounts, rewards, valid = (x if time_major else tf.transpose(x) for x in (values, *steps))
    if not final_value.shape.is_compatible_with(values.shape[1:]):
        raise ValueError(f"final_value must be [B] with B = {values.shape[1]}; got shape {final_value.shape}")
    advantages = _under_xla(
        _advantages, values, final_value, discounts, rewards, valid, tf.constant(td_lambda, values.dtype)
    )
    return advantages if time_major else tf.transpose(advantages)


def standardized(x: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """`x` less its mean, over its standard deviation + 1e-8. Only `valid` elements count, and the others become 0."""
    zero = tf.zeros([], tf.float64)
    count = tf.maximum(tf.reduce_sum(tf.cast(valid, tf.float64)), 1)
    wide = tf.where(valid, tf.cast(x, tf.float64), zero)
    centred = tf.where(valid, wide - tf.reduce_sum(wide) / count, zero)
    variance = tf.maximum(tf.reduce_sum(centred * centred) / count, 1e-300)  # At 0 the root has no gradient.
    return tf.cast(centred / (tf.sqrt(variance) + 1e-8), x.dtype)


def _floats(values: Any) -> tf.Tensor:
    values = tf.convert_to_tensor(values)
    return values if values.dtype.is_floating else tf.cast(values, tf.float32)


def _lengths(lengths: Any, reward: tf.Tensor) -> tf.Tensor:
    eager = tf.executing_eagerly()  # Then NumPy does this in a tenth of the time.
    shape = reward.shape.as_list() if eager else tf.shape(reward, tf.int64)
    if lengths is None:
        if reward.shape.rank == 1:
            raise ValueError("a reward of shape [B] arrives at each sequence's last step, so it needs sequence_length")
        return tf.constant(np.full(shape[0], shape[1])) if eager else tf.fill(shape[:1], shape[1])
    lengths = tf.convert_to_tensor(lengths, dtype_hint=tf.int64)
    if not (lengths.dtype.is_integer and lengths.shape.is_compatible_with(reward.shape[:1])):
        raise ValueError(
            f"sequence_length must be [B] whole numbers with B = {reward.shape[0]}; "
            f"got {lengths.dtype.name} of shape {lengths.shape}"
        )
    lengths = lengths.numpy().astype(np.int64) if eager else tf.cast(lengths, tf.int64)
    longest = shape[1] if reward.shape.rank == 2 else tf.int32.max
    check((lengths >= 0) & (lengths <= longest), "a sequence_length is negative, or above the reward's T")
    return tf.convert_to_tensor(lengths)


def _is_common(shape: tf.TensorShape) -> bool:
    """XLA compiles, and keeps, a program for each shape. The first few get their own, and later ones are padded."""
    sizes = tuple(shape.as_list())
    if all(sizes) and len(_common_shapes) < 8:
        _common_shapes.add(sizes)
    return sizes in _common_shapes


@functools.cache
def _compiled(function: Callable[..., tf.Tensor], signature: tuple[tuple[int, tf.DType], ...]) -> Any:
    """One trace for arguments of these ranks and types, whatever their shapes."""
    specs = [tf.TensorSpec([None] * rank, dtype) for rank, dtype in signature]
    return tf.function(lambda *x: function(*x), jit_compile=True, autograph=False).get_concrete_function(*specs)


def _under_xla(function: Callable[..., tf.Tensor], *arguments: tf.Tensor) -> tf.Tensor:
    """`function`'s result has the shape of its first argument."""
    traced = _compiled(function, tuple((x.ndim, x.dtype) for x in arguments))
    result = traced._call_flat(list(arguments), [])  # Binding the arguments again would take as long as a small job.
    return result if tf.executing_eagerly() else tf.ensure_shape(result, arguments[0].shape)


def _returns(reward: tf.Tensor, lengths: tf.Tensor, discount: tf.Tensor, normalize: bool = False) -> tf.Tensor:
    steps, lengths = tf.shape(reward, tf.int64)[1], lengths[:, None]
    valid = tf.range(steps) < lengths
    returns = tf.transpose(_backward_sums(tf.transpose(tf.where(valid, reward, tf.zeros_like(reward))), discount))
    returns = standardized(returns, valid) if normalize else returns
    # Under a user's own `jit_compile` the check of the lengths is dropped, and NaN stands in for it.
    return tf.where((lengths >= 0) & (lengths <= steps), returns, tf.constant(math.nan, reward.dtype))


def _standardized_returns(reward: tf.Tensor, lengths: tf.Tensor, discount: tf.Tensor) -> tf.Tensor:
    return _returns(reward, lengths, discount, normalize=True)


def _advantages(
    values: tf.Tensor,
    final_value: tf.Tensor,
    discounts: tf.Tensor,
    rewards: tf.Tensor,
    valid: tf.Tensor,
    decay: tf.Tensor,
) -> tf.Tensor:
    errors = rewards + tf.math.multiply_no_nan(tf.concat([values, final_value[None]], axis=0)[1:], discounts) - values
    return _backward_sums(*(tf.where(valid != 0, x, tf.zeros_like(x)) for x in (errors, decay * discounts)))


@tf.custom_gradient
def _backward_sums(terms: tf.Tensor, factors: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """[T,B]: `out[t] = terms[t] + factors[t] · out[t+1]`, where `factors` is [T,B] or a scalar.

    It carries float64, since over 100,000 steps float32 would lose three digits.
    """
    terms, factors = tf.stop_gradient(terms), tf.stop_gradient(factors)

    def step(t: tf.Tensor, later: tf.Tensor, out: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        factor = tf.gather(factors, t) if factors.shape.rank else factors
        now = tf.cast(tf.gather(terms, t), tf.float64) + tf.cast(factor, tf.float64) * later
        return t - 1, now, tf.tensor_scatter_nd_update(out, [[t]], tf.cast(now, out.dtype)[None])

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The same recurrence, with time reversed."""
        earlier = tf.roll(factors, 1, axis=0)[::-1] if factors.shape.rank else factors
        to_terms = _backward_sums(upstream[::-1], earlier)[::-1]
        to_factors = tf.cast(to_terms * tf.pad(out, [[0, 1], [0, 0]])[1:], factors.dtype)
        return to_terms, to_factors if factors.shape.rank else tf.reduce_sum(to_factors)

    start = tf.shape(terms)[0] - 1, tf.zeros_like(terms[0], tf.float64), tf.zeros_like(terms)
    out = tf.stop_gradient(tf.while_loop(lambda t, *_: t >= 0, step, start)[2])  # XLA could not differentiate the loop.
    return out, gradients
