"""Any Gymnasium environment behind tfrl's protocol."""

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector import VectorEnv

from tfrl import specs
from tfrl.environments.base import Environment
from tfrl.environments.members import Members, Singles, Vector
from tfrl.environments.spaces import spec_of
from tfrl.faults import check_counts, python_errors, remember
from tfrl.trajectories import StepType, TimeStep

Factory = Callable[[], gymnasium.Env | VectorEnv]


class GymnasiumEnvironment(Environment):
    """Python environments, stepped from eager or graph code.

    Args:
        id_or_factory: An id such as "CartPole-v1" or "my_module:Mine-v0", or a function that makes a new
            environment on every call. If it makes a vector environment, in any autoreset mode, that is the batch.
        batch_size: How many copies of a single environment to step together.
        seed: Fixes every member's own random stream.
        action_repeat: How many times a single environment plays each action. That counts as one step.
    """

    def __init__(
        self, id_or_factory: str | Factory, batch_size: int = 1, seed: int = 0, action_repeat: int = 1
    ) -> None:
        check_counts(1, batch_size=batch_size, action_repeat=action_repeat)
        if not (isinstance(id_or_factory, str) or callable(id_or_factory)):
            raise ValueError(f"id_or_factory must be an id, or a function that makes one; got {id_or_factory}")
        self._factory = functools.partial(make, id_or_factory) if isinstance(id_or_factory, str) else id_or_factory
        if action_repeat > 1:
            self._factory = functools.partial(_repeating, self._factory, action_repeat)
        self._members = members = _members(self._factory, batch_size)
        super().__init__(spec_of(members.observation_space), spec_of(members.action_space), members.size, seed)
        self._leaves = tf.nest.flatten(specs.batched(self._observation_spec, self.batch_size))
        self.reset()

    def simulate(self, action: Any) -> TimeStep:
        header_spec = tf.TensorSpec([self.batch_size, 3])
        header, *leaves = _call_python(self._members.step, tf.nest.flatten(action), [header_spec, *self._leaves])
        step_type, reward, discount = tf.unstack(header, axis=1)
        observation = tf.nest.pack_sequence_as(self._observation_spec, leaves)
        return TimeStep(tf.cast(step_type, tf.int32), reward, discount, observation)

    def clone(self, batch_size: int) -> "GymnasiumEnvironment":
        twin = GymnasiumEnvironment(self._factory, batch_size)
        _require_distinct([*self._members.envs, *twin._members.envs])
        return twin

    def resume(self) -> None:
        """Python state is not in a checkpoint, so the episodes under way are truncated where they were saved."""
        self._reset()
        self._members.at_last = [True] * self.batch_size
        self.commit(self.current_time_step()._replace(step_type=tf.fill([self.batch_size], StepType.LAST)))

    def close(self) -> None:
        for env in self._members.envs:
            env.close()

    def _reset(self) -> Any:
        seed = self._random.integers([], 2**31)
        leaves = _call_python(lambda seeds: self._members.reset(int(seeds[0])), [seed], self._leaves)
        return tf.nest.pack_sequence_as(self._observation_spec, leaves)


def make(env_id: str, **options: Any) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id, **options)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"cannot make the environment {env_id!r}: {error}") from error


def _repeating(factory: Factory, times: int) -> gymnasium.Env:
    if not isinstance(env := factory(), gymnasium.Env):
        raise ValueError(f"action_repeat needs a single Gymnasium environment; got {env!r}")
    return gymnasium.wrappers.RepeatAction(env, times)


def _members(factory: Factory, batch_size: int) -> Members:
    first = factory()
    if isinstance(first, VectorEnv):
        return Vector(first)
    if not isinstance(first, gymnasium.Env):
        raise ValueError(f"the factory must return a Gymnasium environment; got {first!r}")
    envs: list[Any] = [first, *(factory() for _ in range(batch_size - 1))]
    _require_distinct(envs)
    return Singles(envs)


def _require_distinct(envs: list[Any]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ValueError("the factory returned the same environment twice: it must make a new one on every call")


@functools.cache
def _keep_thread_state(thread: int) -> None:
    """Python makes a state for one of TensorFlow's threads on every call, and frees it, unless a claim is left open."""
    ctypes.pythonapi.PyGILState_Ensure()


def _call_python(
    function: Callable[[Sequence[np.ndarray]], list[Any]], arguments: list[tf.Tensor], results: list[tf.TensorSpec]
) -> list[tf.Tensor]:
    types, shapes = [spec.dtype.as_numpy_dtype for spec in results], [tuple(spec.shape) for spec in results]

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        _keep_thread_state(threading.get_ident())
        try:
            # Both ways are copies: the arrays may be a tensor's own memory, and environments reuse theirs.
            values = function([array.copy() for array in arrays])
            values = [np.array(value, dtype) for value, dtype in zip(values, types, strict=True)]
            if [value.shape for value in values] != shapes:
                got, expected = next((v.shape, s) for v, s in zip(values, shapes, strict=True) if v.shape != s)
                raise ValueError(
                    f"the environment gave an observation of shape {got[1:]}; its space says {expected[1:]}"
                )
        except Exception as error:
            remember(error)
            raise
        return values

    with python_errors():
        tensors = tf.nest.flatten(tf.numpy_function(call, arguments, [spec.dtype for spec in results]))
    for tensor, spec in zip(tensors, results, strict=True):
        tensor.set_shape(spec.shape)
    return tensors
