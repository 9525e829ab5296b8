"""Bandit policies on a Gaussian belief about linear weights. Axes: B batch, A arms, M models, D features, S samples."""

import math
import statistics
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl import specs
from tfrl.faults import check_sizes
from tfrl.ops import ridge
from tfrl.policies.bandit import BanditPolicy, best_shares
from tfrl.policies.contexts import rows
from tfrl.trajectories import TimeStep

_SAMPLES = 256
_AT_ONCE = 4096  # Samples times arms. It bounds the memory that a row takes.
_MOST_FEATURES, _MOST_SUMS = 4096, 1 << 28  # Each model keeps two D x D matrices, and an update makes several more.


class LinearPolicy(BanditPolicy):
    """Holds the belief, which its agent keeps up to date. `alpha` scales its standard deviation.

    The features are the flattened context, or `encoder`'s output, and then a 1 if `add_bias`; less `centre`.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        alpha: float = 1.0,
        add_bias: bool = True,
        exploration_floor: float = 0.0,
        encoder: keras.Layer | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(time_step_spec, action_spec, exploration_floor, seed)
        check_sizes(alpha=alpha, zero_allowed=True)
        self.encoder, self._alpha, self._add_bias = encoder, alpha, add_bias
        example, _ = self.contexts.chosen(specs.zeros(time_step_spec.observation, 1), tf.zeros([1], tf.int32))
        self.input_spec = tf.TensorSpec(example.shape[1:], example.dtype)
        self.n_features = features = self._encode(example).shape[1]
        models = self.contexts.n_models
        if not 0 < features <= (most := min(_MOST_FEATURES, math.isqrt(_MOST_SUMS // models))):
            raise ValueError(
                f"a linear bandit with {self.contexts.n_arms:,} arms takes 1 to {most:,} features; got {features:,}. "
                "In a log, each category of a column is a feature"
            )
        self.centre = tf.Variable(tf.zeros([features], tf.float64), trainable=False)
        self._weights = tf.Variable(tf.zeros([models, features], tf.float64), trainable=False)
        # A spread is a sum of squares, so float32 loses nothing that matters, and halves the largest product.
        self._root = tf.Variable(tf.eye(features, batch_shape=[models]), trainable=False)

    @property
    def belief(self) -> ridge.Fit:
        """The weights' mean, and the R whose RᵀR is their covariance."""
        return ridge.Fit(self._weights.value(), self._root.value())

    def believe(self, fit: ridge.Fit) -> None:
        self._weights.assign(fit.weights)
        self._root.assign(tf.cast(fit.root, tf.float32))

    def features(self, inputs: tf.Tensor) -> tf.Tensor:
        """float64 [B,D]."""
        return self._encode(inputs) - self.centre

    def _encode(self, inputs: tf.Tensor) -> tf.Tensor:
        x = rows(tf.cast(inputs if self.encoder is None else self.encoder(inputs, training=False), tf.float64))
        return tf.pad(x, [[0, 0], [0, 1]], constant_values=1) if self._add_bias else x

    def predict(self, observation: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Each arm's mean reward, and that mean's standard deviation: two [B,A]."""
        observation = specs.conform(observation, self.time_step_spec.observation, "observation")
        return self._predict(self._all_features(observation), self.contexts.allowed(observation))

    def _all_features(self, observation: Any) -> tf.Tensor:
        """[B,D], or with per-arm features [B·A,D]."""
        inputs = self.contexts.inputs(observation)
        return self.features(tf.reshape(inputs, [-1, inputs.shape[-1]]) if self.contexts.per_arm else inputs)

    def _predict(self, x: tf.Tensor, allowed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, spread = (tf.reshape(part, tf.shape(allowed)) for part in ridge.predict(self.belief, x))
        return mean, spread


class LinearUCBPolicy(LinearPolicy):
    """Plays the highest mean plus `alpha` standard deviations (Li et al., 2010). Ties are broken at random."""

    def _preferences(self, observation: Any, allowed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, spread = self._predict(self._all_features(observation), allowed)
        # A matrix product may round equal arms differently, which would break their tie always the same way.
        lead = tf.cast(mean - tf.reduce_max(mean, axis=1, keepdims=True), tf.float32)
        return best_shares(lead + self._alpha * spread, allowed), mean


class LinearThompsonSamplingPolicy(LinearPolicy):
    """Plays each arm as often as it is the best under the belief (Agrawal and Goyal, 2013).

    That share is counted over a fixed, stratified sample, so it is a function of the context alone.
    """

    def _preferences(self, observation: Any, allowed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        x = self._all_features(observation)
        mean, spread = self._predict(x, allowed)
        lead, arms = tf.cast(mean - tf.reduce_max(mean, axis=1, keepdims=True), tf.float32), self.contexts.n_arms
        if self.contexts.per_arm:  # The arms share their weights, so their errors are correlated.
            draws = _normal_sample(_SAMPLES, self.n_features) @ self._root[0]
        else:  # Every arm gets every column of the sample, so arms that are alike are equally likely.
            sample = _normal_sample(math.ceil(_SAMPLES / arms), arms)
            draws = tf.constant(np.concatenate([np.roll(sample, shift, axis=1) for shift in range(arms)]))

        def wins(draws: tf.Tensor) -> tf.Tensor:
            if self.contexts.per_arm:
                errors = tf.matmul(tf.cast(x, tf.float32), draws, transpose_b=True)
                errors = tf.transpose(tf.reshape(errors, tf.concat([tf.shape(mean), [draws.shape[0]]], 0)), [0, 2, 1])
            else:
                errors = spread[:, None] * draws
            return tf.reduce_sum(best_shares(lead[:, None] + self._alpha * errors, allowed[:, None]), axis=1)

        count, size = draws.shape[0], max(1, _AT_ONCE // arms)
        first = (count - 1) % size + 1
        total = wins(draws[:first])
        if first < count:
            total = tf.while_loop(
                lambda done, _: done < count,
                lambda done, total: (done + size, total + wins(tf.gather(draws, done + tf.range(size)))),
                (first, total),
                parallel_iterations=1,
            )[1]
        return total / count, mean


def _normal_sample(size: int, width: int) -> np.ndarray:
    """[size, width]: evenly spaced quantiles of the standard normal, in one fixed shuffle."""
    levels = (np.random.RandomState(0).permutation(size * width) + 0.5) / (size * width)
    return np.vectorize(statistics.NormalDist().inv_cdf)(levels).astype(np.float32).reshape(size, width)
