"""Which actions an observation allows. Axes: B batch, A actions."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl import specs
from tfrl.faults import check
from tfrl.trajectories import TimeStep, select

Splitter = Callable[[Any], tuple[Any, Any]]
KEYS = ("action_mask", "mask")
_FORBIDDEN = -1e30  # Not −∞, whose product with a probability of 0 is NaN.


class Masks:
    """Splits observations into what a network sees and a mask [B,A], which is nonzero for the allowed actions.

    Without a `splitter`, the mask is a dict's entry of shape [A] under one of `KEYS`, if there is one. The network
    sees the other entries, and a single one as a bare array.

    Attributes:
        input_spec: That of what the network sees.
        active: Whether there is a mask.
    """

    def __init__(self, observation_spec: Any, action_spec: Any, splitter: Splitter | None = None) -> None:
        self._action_spec, self._splitter = action_spec, splitter or _default_splitter(observation_spec, action_spec)
        self.input_spec, self.active = observation_spec, self._splitter is not None
        if self._splitter:
            example = specs.zeros(observation_spec, 1)
            whole = dict(zip(map(id, tf.nest.flatten(example)), tf.nest.flatten(observation_spec), strict=True))
            inputs, mask = self._splitter(example)
            if mask.shape[1:] != [count := specs.action_count(action_spec, "a mask")]:
                raise ValueError(f"a mask must have shape [{count}], one entry an action; got {mask.shape[1:]}")
            self.input_spec = tf.nest.map_structure(
                lambda x: whole.get(id(x), tf.TensorSpec(x.shape[1:], x.dtype)), inputs
            )

    def inputs(self, observation: Any) -> Any:
        return self._splitter(observation)[0] if self._splitter else observation

    def allowed(self, observation: Any) -> tf.Tensor:
        return self._mask(observation) != 0

    def lowered(self, scores: tf.Tensor, observation: Any) -> tf.Tensor:
        """Scores [B,A] in which no forbidden action can be the best, or have a share of a softmax."""
        return tf.where(self.allowed(observation), scores, _FORBIDDEN) if self.active else scores

    def require_choice(self, observation: Any, excused: tf.Tensor) -> None:
        if self.active:
            check(
                self._mask(observation) >= 0,
                "a mask has a negative entry: it must be 1 for an allowed action, and otherwise 0",
            )
            check(self._any(observation) | excused, "a mask allows no action, and the episode has not terminated")

    def playable(self, action: tf.Tensor, time_step: TimeStep) -> tf.Tensor:
        """The action, unless nothing is allowed. That is a fault, except at a terminal step, where any will do."""
        if not self.active:
            return action
        self.require_choice(time_step.observation, time_step.is_last() & (time_step.discount == 0))
        return tf.maximum(action, self._action_spec.minimum)

    def answer(self, action: tf.Tensor, observation: Any) -> tf.Tensor:
        """What an export gives: the action, or one below the lowest where nothing is allowed."""
        if not self.active:
            return action
        return select(self._any(observation), action, tf.constant(self._action_spec.minimum - 1, action.dtype))

    def _mask(self, observation: Any) -> tf.Tensor:
        assert self._splitter
        return tf.cast(self._splitter(observation)[1], tf.float32)

    def _any(self, observation: Any) -> tf.Tensor:
        return tf.reduce_any(self.allowed(observation), axis=1)


def _default_splitter(observation_spec: Any, action_spec: Any) -> Splitter | None:
    discrete = isinstance(action_spec, specs.BoundedTensorSpec) and action_spec.dtype.is_integer
    if not (discrete and isinstance(observation_spec, Mapping)):
        return None
    shape = [int(np.max(action_spec.maximum)) - int(np.min(action_spec.minimum)) + 1]
    # Another "mask" may be anything. An "action_mask" of the wrong shape is a mistake, which `Masks` names.
    keys = [key for key in KEYS if key in observation_spec]
    keys = [key for key in keys if key != "mask" or getattr(observation_spec[key], "shape", None) == shape]

    def split(observation: Any) -> tuple[Any, Any]:
        rest = {key: part for key, part in observation.items() if key != keys[0]} or dict(observation)
        return rest if len(rest) > 1 else next(iter(rest.values())), observation[keys[0]]

    return split if keys else None
