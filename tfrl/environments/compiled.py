"""Episodes, time limits and resets for environments written as TensorFlow ops."""

import abc
import copy
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl import specs
from tfrl.environments.base import Environment
from tfrl.faults import check_counts
from tfrl.seeding import RandomStream, without_python_draws
from tfrl.state import Slots
from tfrl.trajectories import StepType, TimeStep, select


class CompiledEnvironment(Environment):
    """Subclasses write `initial_state`, `transition` and perhaps `observe`, with no side effects.

    A state is any nest of tensors with the batch axis first. An episode is truncated after `time_limit` steps.
    """

    def __init__(
        self, observation_spec: Any, action_spec: Any, time_limit: int | None, batch_size: int = 1, seed: int = 0
    ) -> None:
        super().__init__(observation_spec, action_spec, batch_size, seed)
        if time_limit is not None:
            check_counts(1, time_limit=time_limit)
        self.time_limit = time_limit
        example = self.initial_state(self._random)
        if not all(tf.is_tensor(x) and x.shape[:1] == [batch_size] for x in tf.nest.flatten(example)):
            raise ValueError(
                f"initial_state must give tensors whose first axis is self.batch_size; got {_layout(example)}"
            )
        self._state = Slots(specs.unbatched(example), batch_size)
        self._elapsed = tf.Variable(tf.zeros([batch_size], tf.int64), trainable=False)
        self.reset(seed)

    @abc.abstractmethod
    def initial_state(self, random: RandomStream) -> Any:
        """A state for each of `self.batch_size` members."""

    @abc.abstractmethod
    def transition(self, state: Any, action: Any, random: RandomStream) -> tuple[Any, tf.Tensor, tf.Tensor]:
        """The next state, the reward [B], and whether the episode has terminated [B]."""

    def observe(self, state: Any) -> Any:
        return state

    def state(self) -> Any:
        return self._state.read()

    def draw(self, state: Any) -> np.ndarray:
        """Write this to have GIFs: a uint8 picture of one member's state, given as arrays."""
        raise ValueError(f"{type(self).__name__} has no draw method")

    def render(self) -> np.ndarray:
        return self.draw(tf.nest.map_structure(lambda x: x[0].numpy(), self.state()))

    def clone(self, batch_size: int) -> CompiledEnvironment:
        twin = copy.copy(self)
        CompiledEnvironment.__init__(twin, self._observation_spec, self._action_spec, self.time_limit, batch_size)
        return twin

    def _reset(self) -> Any:
        return self._enter(self.initial_state(self._random), tf.zeros_like(self._elapsed))

    @without_python_draws
    def simulate(self, action: Any) -> TimeStep:
        restarts = self.current_time_step().is_last()
        state, reward, terminated = self._checked_transition(self.state(), action, self._random)
        elapsed = tf.where(restarts, tf.zeros_like(self._elapsed), self._elapsed + 1)
        observation = self._enter(select(restarts, self.initial_state(self._random), state), elapsed)
        ended = terminated if self.time_limit is None else terminated | (elapsed >= self.time_limit)
        return TimeStep(
            step_type=tf.where(restarts, StepType.FIRST, tf.where(ended, StepType.LAST, StepType.MID)),
            reward=tf.where(restarts, 0.0, reward),
            discount=tf.where(terminated & ~restarts, 0.0, 1.0),
            observation=observation,
        )

    def _checked_transition(self, state: Any, action: Any, random: RandomStream) -> tuple[Any, tf.Tensor, tf.Tensor]:
        layout = _layout(state)
        outcome = self.transition(state, action, random)
        if not (isinstance(outcome, tuple | list) and len(outcome) == 3):
            raise ValueError("transition must return three things: the state, the reward, and whether it terminated")
        state, reward, terminated = outcome
        if _layout(state) != layout:
            raise ValueError(f"transition must give a state like initial_state's, {layout}; got {_layout(state)}")
        reward = specs.conform(reward, tf.TensorSpec([]), "the reward", self.batch_size)
        return state, reward, specs.conform(terminated, tf.TensorSpec([], tf.bool), "terminated", self.batch_size)

    def _enter(self, state: Any, elapsed: tf.Tensor) -> Any:
        self._state.write(state)
        self._elapsed.assign(elapsed)
        return specs.conform(self.observe(state), self._observation_spec, "the observation", self.batch_size)


def _layout(state: Any) -> Any:
    return keras.tree.map_structure(
        lambda x: f"{x.dtype.name}{x.shape.as_list()}" if tf.is_tensor(x) else type(x).__name__, state
    )
