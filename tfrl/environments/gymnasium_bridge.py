"""Any Gymnasium environment behind tfrl's protocol."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl import specs
from tfrl.environments.base import Environment, episode_step
from tfrl.environments.spaces import spec_of
from tfrl.faults import check_counts
from tfrl.trajectories import StepType, TimeStep

Factory = Callable[[], gymnasium.Env | VectorEnv]


class GymnasiumEnvironment(Environment):
    """Python environments, stepped from eager or graph code.

    Args:
        id_or_factory: An id such as "CartPole-v1" or "my_module:Mine-v0", or a function that makes a new
            environment on every call. If it makes a vector environment, in any autoreset mode, that is the batch.
        batch_size: How many copies of a single environment to step together.
        seed: Fixes every member's own random stream.
    """

    def __init__(self, id_or_factory: str | Factory, batch_size: int = 1, seed: int = 0) -> None:
        check_counts(1, batch_size=batch_size)
        if not (isinstance(id_or_factory, str) or callable(id_or_factory)):
            raise ValueError(
                f"id_or_factory must be an id or a function that makes an environment; got {id_or_factory}"
            )
        self._factory = functools.partial(_make, id_or_factory) if isinstance(id_or_factory, str) else id_or_factory
        self._envs = envs = _vectorise(self._factory, batch_size)
        self._mode = AutoresetMode(envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if self._mode != AutoresetMode.NEXT_STEP and not isinstance(envs.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            raise ValueError(f"{envs} cannot reset single members, so it needs the NEXT_STEP autoreset mode")
        super().__init__(spec_of(envs.single_observation_space), spec_of(envs.single_action_space), envs.num_envs, seed)
        self._at_last = np.zeros(self.batch_size, bool)
        self.reset()

    def clone(self, batch_size: int) -> "GymnasiumEnvironment":
        def another() -> gymnasium.Env | VectorEnv:
            made = self._factory()
            _require_distinct([made, self._envs, *getattr(self._envs, "envs", ())])
            return made

        return GymnasiumEnvironment(another, batch_size)

    def resume(self) -> None:
        """Python state is not in a checkpoint, so the episodes under way are truncated where they were saved."""
        saved = self.current_time_step()
        self._reset()
        self._at_last[:] = True
        self._current.write(saved._replace(step_type=tf.fill([self.batch_size], StepType.LAST)))

    def close(self) -> None:
        self._envs.close()

    def _reset(self) -> Any:
        seed = self._random.integers([], 2**31)  # Gymnasium gives member i this seed plus i.
        return _call_python(self._reset_members, seed, specs.batched(self._observation_spec, self.batch_size))

    def _step(self, action: Any) -> TimeStep:
        return _call_python(self._step_members, action, specs.batched(self.time_step_spec(), self.batch_size))

    def _reset_members(self, seed: np.ndarray) -> Any:
        self._at_last = np.zeros(self.batch_size, bool)
        return self._envs.reset(seed=int(seed))[0]

    def _step_members(self, action: Any) -> TimeStep:
        restarts = self._at_last
        if restarts.all():
            self._at_last = ~restarts
            return episode_step(self._envs.reset()[0], 0.0, ~restarts, ~restarts, restarts, np.where)
        observation, reward, terminated, truncated, info = self._envs.step(action)
        if self._mode != AutoresetMode.NEXT_STEP:
            observation = self._as_next_step(observation, terminated | truncated, info)
        self._at_last = (terminated | truncated) & ~restarts
        return episode_step(observation, reward, terminated, truncated, restarts, np.where)

    def _as_next_step(self, observation: Any, ended: np.ndarray, info: dict[str, Any]) -> Any:
        """The observations that NEXT_STEP would give: final ones where episodes end, and first ones a step later.

        These modes cannot hold one member still. So it takes a step that nobody sees, and is reset after it.
        """
        restarts, observation = self._at_last, tf.nest.map_structure(np.copy, observation)
        resets = restarts | ended if self._mode == AutoresetMode.DISABLED else restarts
        if self._mode == AutoresetMode.SAME_STEP:
            for member in np.flatnonzero(ended):
                _put(observation, member, info["final_obs"][member])
        if resets.any():
            fresh, _ = self._envs.reset(options={"reset_mask": resets})
            _put(observation, restarts, tf.nest.map_structure(lambda leaf: leaf[restarts], fresh))
        return observation


def _make(env_id: str) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"cannot make the environment {env_id!r}: {error}") from error


def _vectorise(factory: Factory, batch_size: int) -> VectorEnv:
    first = factory()
    if isinstance(first, VectorEnv):
        return first
    if not isinstance(first, gymnasium.Env):
        raise ValueError(f"the factory must return a Gymnasium environment; got {first!r}")
    members = [first, *(factory() for _ in range(batch_size - 1))]
    _require_distinct(members)
    return SyncVectorEnv([functools.partial(members.__getitem__, i) for i in range(batch_size)], copy=False)


def _require_distinct(envs: list[Any]) -> None:
    if len({id(env.unwrapped) for env in envs}) < len(envs):
        raise ValueError("the factory returned the same environment twice: it must make a new one on every call")


def _put(batch: Any, members: Any, values: Any) -> None:
    for leaf, value in zip(tf.nest.flatten(batch), tf.nest.flatten(values), strict=True):
        leaf[members] = value


def _call_python(function: Callable[[Any], Any], argument: Any, result_spec: Any) -> Any:
    """`function` on a nest of tensors, as arrays. Results are copied, since Gymnasium reuses its buffers."""
    leaves = tf.nest.flatten(result_spec)
    types = [leaf.dtype.as_numpy_dtype for leaf in leaves]

    def flat(*arrays: np.ndarray) -> list[np.ndarray]:
        results = tf.nest.flatten(function(tf.nest.pack_sequence_as(argument, arrays)))
        return [np.array(result, dtype) for result, dtype in zip(results, types, strict=True)]

    results = tf.nest.flatten(tf.numpy_function(flat, tf.nest.flatten(argument), [leaf.dtype for leaf in leaves]))
    for result, leaf in zip(results, leaves, strict=True):
        result.set_shape(leaf.shape)
    return tf.nest.pack_sequence_as(result_spec, results)
