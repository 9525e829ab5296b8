"""Environments made from others."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.environments.base import Environment
from tfrl.environments.compiled import CompiledEnvironment
from tfrl.faults import check_counts
from tfrl.images import channels_last, frames_first
from tfrl.policies.masks import Masks
from tfrl.seeding import RandomStream
from tfrl.specs import BoundedTensorSpec
from tfrl.trajectories import TimeStep, restart, select


class FrameStack(Environment):
    """Shows the latest `frames` observations, oldest first. An episode's first stands in for those before it.

    Vectors and images with channels are joined along their last axis. Scalars, and images with none, get a new one.
    Channels that come first are moved to the end.
    """

    def __init__(self, environment: Environment, frames: int = 4) -> None:
        check_counts(1, frames=frames)
        if not environment.episodic:
            raise ValueError("FrameStack needs episodes of several steps, and a bandit has none")
        if Masks(environment.observation_spec(), environment.action_spec()).active:
            raise ValueError("FrameStack would stack the action mask too: stack inside the environment")
        self.environment, self.frame_stack = environment, frames
        spec = tf.nest.map_structure(self._stacked_spec, environment.observation_spec())
        super().__init__(spec, environment.action_spec(), environment.batch_size, seed=0)
        self.commit(restart(self._filled(environment.current_time_step().observation)))

    def simulate(self, action: Any) -> TimeStep:
        step = self.environment.commit(self.environment.simulate(action))
        pushed = tf.nest.map_structure(
            lambda stack, frame: tf.concat([stack[..., frame.shape[-1] :], frame], axis=-1),
            self.current_time_step().observation,
            tf.nest.map_structure(_with_channels, step.observation),
        )
        return step._replace(observation=select(step.is_first(), self._filled(step.observation), pushed))

    def reset(self, seed: int | None = None) -> TimeStep:
        return self.commit(restart(self._filled(self.environment.reset(seed).observation)))

    def clone(self, batch_size: int) -> FrameStack:
        return FrameStack(self.environment.clone(batch_size), self.frame_stack)

    def resume(self) -> None:
        self.environment.resume()
        self.commit(self.current_time_step()._replace(step_type=self.environment.current_time_step().step_type))

    def render(self) -> np.ndarray:
        return self.environment.render()

    def close(self) -> None:
        self.environment.close()

    def _reset(self) -> Any:
        return self.reset().observation

    def _filled(self, observation: Any) -> Any:
        return tf.nest.map_structure(lambda x: tf.concat([_with_channels(x)] * self.frame_stack, -1), observation)

    def _stacked_spec(self, spec: tf.TensorSpec) -> tf.TensorSpec:
        def stacked(value: Any) -> np.ndarray:
            return self._filled(tf.constant(np.broadcast_to(value, spec.shape)[None]))[0].numpy()

        if not isinstance(spec, BoundedTensorSpec):
            return tf.TensorSpec(stacked(0).shape, spec.dtype)
        low, high = (stacked(bound) if bound.ndim else bound for bound in (spec.minimum, spec.maximum))
        return BoundedTensorSpec(stacked(0).shape, spec.dtype, low, high)


class ActionRepeat(CompiledEnvironment):
    """Plays each action `times` times, or until the episode ends, and adds up the rewards. That counts as one step."""

    def __init__(self, environment: CompiledEnvironment, times: int = 2) -> None:
        check_counts(1, times=times)
        if not isinstance(environment, CompiledEnvironment):
            raise ValueError(
                f"ActionRepeat takes a compiled environment, before any FrameStack; got {type(environment).__name__}. "
                "GymnasiumEnvironment has an action_repeat argument"
            )
        self.environment, self._times = environment, times
        limit = environment.time_limit and -(-environment.time_limit // times)
        seed = int(environment._random.integers([], 2**62))
        super().__init__(environment.observation_spec(), environment.action_spec(), limit, environment.batch_size, seed)

    def initial_state(self, random: RandomStream) -> Any:
        return self.environment.initial_state(random), tf.zeros([self.batch_size], tf.int64)

    def transition(self, state: Any, action: Any, random: RandomStream) -> tuple[Any, tf.Tensor, tf.Tensor]:
        def once(inner: Any, elapsed: tf.Tensor, total: tf.Tensor, terminated: tf.Tensor) -> tuple[Any, ...]:
            going = ~terminated & (elapsed < (self.environment.time_limit or tf.int64.max))
            moved, reward, ends = self.environment._checked_transition(inner, action, random)
            return (
                select(going, moved, inner),
                elapsed + 1,
                total + tf.where(going, reward, 0.0),
                terminated | (going & ends),
            )

        start = *state, tf.zeros([self.batch_size]), tf.zeros([self.batch_size], tf.bool)
        inner, elapsed, total, terminated = tf.while_loop(lambda *_: True, once, start, maximum_iterations=self._times)
        return (inner, elapsed), total, terminated

    def observe(self, state: Any) -> Any:
        return self.environment.observe(state[0])

    def draw(self, state: Any) -> np.ndarray:
        return self.environment.draw(state[0])

    def clone(self, batch_size: int) -> ActionRepeat:
        return ActionRepeat(self.environment.clone(batch_size), self._times)


def _with_channels(frame: tf.Tensor) -> tf.Tensor:
    if frame.shape.rank == 4 and frames_first(frame.shape[1:]):
        return channels_last(frame)
    return frame[..., None] if frame.shape.rank in (1, 3) else frame
