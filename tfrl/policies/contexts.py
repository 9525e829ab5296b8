"""Reads a bandit's observations. Axes: B batch, A arms, K features of an arm.

An observation is an array, or a dict with any of these keys:

- "context": what each arm's own model sees.
- "per_arm": [A,K]. One model then scores all arms, each from the context and its own features.
- "mask": [A], nonzero for the arms that may be played.
"""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfrl import specs
from tfrl.faults import check

_KEYS = ("context", "per_arm", "mask")


class Contexts:
    def __init__(self, observation_spec: Any, action_spec: Any, user: str) -> None:
        self.n_arms = specs.action_count(action_spec, user)
        parts = _parts(observation_spec)
        if not parts or not set(parts) <= set(_KEYS) or any(map(tf.nest.is_nested, parts.values())):
            raise ValueError(
                f"{user} needs observations that are an array, or a dict of arrays with keys from "
                f"{', '.join(_KEYS)}; got {observation_spec}"
            )
        for key, shape, axes in (("per_arm", [self.n_arms, None], "[A,K]"), ("mask", [self.n_arms], "[A]")):
            if key in parts and not parts[key].shape.is_compatible_with(shape):
                raise ValueError(f"{key} must have shape {axes} with A = {self.n_arms}; got {parts[key].shape}")
        self.per_arm = "per_arm" in parts
        self.n_models = 1 if self.per_arm else self.n_arms
        self.arm_axis = parts["per_arm"].shape[0] if self.per_arm else self.n_arms  # None if calls may differ.

    def inputs(self, observation: Any) -> tf.Tensor:
        """What a model is given: the context [B,...], or with per-arm features a row for each arm, [B,A,G+K]."""
        parts = _parts(observation)
        if not self.per_arm:
            return parts["context"] if "context" in parts else tf.zeros_like(parts["mask"], tf.float32)[:, :0]
        arms = tf.cast(parts["per_arm"], tf.float64)
        if "context" not in parts:
            return arms
        shared = rows(tf.cast(parts["context"], tf.float64))[:, None]
        return tf.concat([shared + tf.zeros_like(arms[..., :1]), arms], axis=-1)

    def chosen(self, observation: Any, arm: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The input that each chosen arm was scored on, and the index of the model that scored it."""
        inputs = self.inputs(observation)
        return (tf.gather(inputs, arm, batch_dims=1), tf.zeros_like(arm)) if self.per_arm else (inputs, arm)

    def allowed(self, observation: Any) -> tf.Tensor:
        """[B,A] booleans."""
        parts = _parts(observation)
        shapes = {key: tf.shape(part) for key, part in parts.items()}
        size = next(iter(shapes.values()))[0]
        arms = self.arm_axis or shapes["per_arm"][1]
        if len(parts) > 1:  # An export has no other check, and a single row would broadcast.
            agree = [shape[0] == size for shape in shapes.values()] + [
                tf.equal(shapes.get("mask", (size, arms))[1], arms)
            ]
            check(tf.stack(agree), "the parts of the observation differ in their number of rows or of arms")
        return tf.cast(parts["mask"], tf.bool) if "mask" in parts else tf.ones([size, arms], tf.bool)


def rows(x: tf.Tensor) -> tf.Tensor:
    """From [B,...] to [B,D]."""
    return tf.reshape(x, [tf.shape(x)[0], math.prod(x.shape[1:])])


def _parts(observation: Any) -> Mapping[str, Any]:
    return observation if isinstance(observation, Mapping) else {"context": observation}
