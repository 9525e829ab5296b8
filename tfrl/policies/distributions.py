"""Families of distributions over an action space. Each is called with a network's parameters [B,P]."""

import abc
import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.seeding import RandomStream
from tfrl.specs import BoundedTensorSpec
from tfrl.state import Stateful


class ActionDistribution(Stateful, abc.ABC):
    """A sample is what the distribution draws. `to_action` makes it one that the environment accepts."""

    n_parameters: int

    def __init__(self, spec: tf.TensorSpec) -> None:
        self.spec, self.weights = spec, list[keras.Variable]()
        self.size = math.prod(spec.shape)

    @abc.abstractmethod
    def sample(self, parameters: tf.Tensor, random: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
        """A sample for each row, and its log-probability [B]."""

    @abc.abstractmethod
    def mode(self, parameters: tf.Tensor) -> tf.Tensor: ...

    def to_action(self, sample: tf.Tensor) -> tf.Tensor:
        return sample


class Categorical(ActionDistribution):
    """The parameters are logits. An action of K integers has K rows of them, each as long as the longest."""

    def __init__(self, spec: BoundedTensorSpec) -> None:
        super().__init__(spec)
        counts = np.broadcast_to(spec.maximum.astype(np.int64) - spec.minimum + 1, spec.shape).reshape(-1, 1)
        self._padding = np.where(np.arange(counts.max()) < counts, 0, -1e30).astype(np.float32)  # [K,A]
        self.n_parameters = self._padding.size

    def sample(self, parameters: tf.Tensor, random: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
        logits = self._logits(parameters)
        gumbel = -tf.math.log(-tf.math.log(random.uniform(tf.shape(logits), 1e-30)))
        sample = self._best(logits + gumbel)
        return sample, self.log_probability(parameters, sample)

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self._best(self._logits(parameters))

    def log_probability(self, parameters: tf.Tensor, sample: tf.Tensor) -> tf.Tensor:
        index = tf.reshape(tf.cast(sample, tf.int64) - self.spec.minimum.astype(np.int64), [-1, self.size, 1])
        chosen = index == np.arange(self._padding.shape[1])
        return tf.reduce_sum(tf.where(chosen, tf.nn.log_softmax(self._logits(parameters)), 0.0), axis=[1, 2])

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        logs = tf.nn.log_softmax(self._logits(parameters))
        return -tf.reduce_sum(tf.exp(logs) * logs, axis=[1, 2])

    def _logits(self, parameters: tf.Tensor) -> tf.Tensor:
        return tf.reshape(parameters, [-1, *self._padding.shape]) + self._padding

    def _best(self, scores: tf.Tensor) -> tf.Tensor:
        index = tf.reshape(tf.argmax(scores, axis=-1), [-1, *self.spec.shape])
        return tf.cast(index + self.spec.minimum.astype(np.int64), self.spec.dtype)


class Continuous(ActionDistribution):
    """Parameters are on a scale where each finite pair of bounds is ±1. Actions are clipped to the bounds."""

    def __init__(self, spec: tf.TensorSpec) -> None:
        super().__init__(spec)
        self._low, self._high = (
            np.broadcast_to(getattr(spec, name, default), spec.shape).astype(spec.dtype.as_numpy_dtype)
            for name, default in (("minimum", -np.inf), ("maximum", np.inf))
        )
        # Some spaces write "no bound" as the largest float. A range of 0 gives no scale either.
        self._bounded = (np.maximum(-self._low, self._high) < 1e30) & (self._low < self._high)
        low, high = np.where(self._bounded, self._low, -1), np.where(self._bounded, self._high, 1)
        # Far past a lone bound, every draw would be clipped.
        inside = np.clip(np.clip(0, self._low + 1, self._high - 1), self._low, self._high)
        self._centre, self._reach = np.where(self._bounded, (high + low) / 2, inside), (high - low) / 2

    def to_action(self, sample: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(sample, self._low, self._high)

    def from_unit(self, unit: tf.Tensor) -> tf.Tensor:
        """From [B,K] on the scale of ±1 to the environment's shape, type and units."""
        return self._centre + self._reach * tf.cast(tf.reshape(unit, [-1, *self.spec.shape]), self.spec.dtype)

    def to_unit(self, sample: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.reshape((sample - self._centre) / self._reach, [-1, self.size]), tf.float32)


class Gaussian(Continuous):
    """The parameters are means. Each element's standard deviation is a weight of its own, which starts at 0.6."""

    def __init__(self, spec: tf.TensorSpec) -> None:
        super().__init__(spec)
        self.n_parameters = self.size
        self.log_deviation = keras.Variable(np.full(self.size, -0.5, np.float32), autocast=False)
        self.weights.append(self.log_deviation)

    def sample(self, parameters: tf.Tensor, random: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
        sample = self.from_unit(parameters + tf.exp(self.log_deviation) * random.normal(tf.shape(parameters)))
        return sample, self.log_probability(parameters, sample)

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.from_unit(parameters)

    def log_probability(self, parameters: tf.Tensor, sample: tf.Tensor) -> tf.Tensor:
        score = (self.to_unit(sample) - parameters) * tf.exp(-self.log_deviation)
        return tf.reduce_sum(normal_log_density(score, self.log_deviation), axis=1)

    def entropy(self, parameters: tf.Tensor) -> tf.Tensor:
        return -tf.reduce_sum(normal_log_density(tf.ones_like(parameters), self.log_deviation), axis=1)


class SquashedGaussian(Continuous):
    """The tanh of a Gaussian, stretched to the bounds. The parameters are its means, then its log deviations."""

    def __init__(self, spec: BoundedTensorSpec) -> None:
        if not (isinstance(spec, tf.TensorSpec) and spec.dtype.is_floating):
            raise ValueError(f"a squashed policy needs one array of floats, but the action space is {spec}")
        super().__init__(spec)
        if not np.all(self._bounded | (self._low == self._high)):
            raise ValueError(f"a squashed policy needs finite bounds, but the action space is {spec}")
        self.n_parameters = 2 * self.size

    def unit_sample(self, parameters: tf.Tensor, random: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
        """A differentiable draw [B,K] inside ±1, and its log-probability there."""
        mean, log_deviation = tf.split(tf.cast(parameters, tf.float32), 2, axis=1)
        log_deviation, score = tf.clip_by_value(log_deviation, -10.0, 2.0), random.normal(tf.shape(mean))
        raw = mean + tf.exp(log_deviation) * score
        log_slope = 2 * (math.log(2) - raw - tf.math.softplus(-2 * raw))  # log(1 − tanh²), which cannot round to log 0.
        return tf.tanh(raw), tf.reduce_sum(normal_log_density(score, log_deviation) - log_slope, axis=1)

    def sample(self, parameters: tf.Tensor, random: RandomStream) -> tuple[tf.Tensor, tf.Tensor]:
        unit, log_probability = self.unit_sample(parameters, random)
        return self.from_unit(unit), log_probability

    def mode(self, parameters: tf.Tensor) -> tf.Tensor:
        return self.from_unit(tf.tanh(parameters[:, : self.size]))


def normal_log_density(score: tf.Tensor, log_deviation: Any) -> tf.Tensor:
    return -0.5 * (score * score + math.log(2 * math.pi)) - log_deviation


def distribution_for(action_spec: Any, user: str) -> Categorical | Gaussian:
    """Categorical for bounded integers, and Gaussian for floats. `user` names who needs one."""
    if isinstance(action_spec, tf.TensorSpec) and action_spec.dtype.is_floating:
        return Gaussian(action_spec)
    if isinstance(action_spec, BoundedTensorSpec) and action_spec.dtype.is_integer:
        return Categorical(action_spec)
    raise ValueError(f"{user} needs one array of floats or of bounded integers, but the action space is {action_spec}")
