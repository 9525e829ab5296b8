"""Batches of Gymnasium environments, stepped in NumPy with boundary steps between their episodes."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl.environments.spaces import spec_of
from tfrl.trajectories import StepType

_FIRST, _MID, _LAST = map(int, (StepType.FIRST, StepType.MID, StepType.LAST))


class Members(Protocol):
    """Nests of actions and observations come and go as lists of their batched leaves."""

    envs: Sequence[Any]
    size: int
    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    at_last: Any  # For each member, whether its next step is a reset.

    def reset(self, seed: int) -> list[Any]:
        """The first observations. Member i is seeded with `seed + i`."""

    def step(self, actions: Sequence[np.ndarray]) -> list[Any]:
        """A row of step type, reward and discount for each member; then the observations."""


class Singles:
    """Separate environments, one after another. `SyncVectorEnv` would cost more than a simple one's own step."""

    def __init__(self, envs: Sequence[gymnasium.Env]) -> None:
        self.envs, self.size = envs, len(envs)
        self.observation_space, self.action_space = envs[0].observation_space, envs[0].action_space
        self.at_last = [False] * self.size
        self._flatten, self._pack = _flattener(self.observation_space), _packer(self.action_space)

    def reset(self, seed: int) -> list[Any]:
        self.at_last = [False] * self.size
        return [*zip(*(self._flatten(env.reset(seed=seed + i)[0]) for i, env in enumerate(self.envs)), strict=True)]

    def step(self, actions: Sequence[np.ndarray]) -> list[Any]:
        rows = []
        for i, env in enumerate(self.envs):
            if self.at_last[i]:
                observation, header = env.reset()[0], (_FIRST, 0.0, 1.0)
            else:
                observation, reward, terminated, truncated, _ = env.step(self._pack([x[i] for x in actions]))
                header = (_LAST if terminated or truncated else _MID, float(reward), float(not terminated))
            self.at_last[i] = header[0] == _LAST
            rows.append((header, *self._flatten(observation)))
        return [*zip(*rows, strict=True)]


class Vector:
    """A vector environment, in any autoreset mode."""

    def __init__(self, env: VectorEnv) -> None:
        self.envs: Sequence[Any] = [env]
        self.size, self._env = env.num_envs, env
        self.observation_space, self.action_space = env.single_observation_space, env.single_action_space
        self.at_last = np.zeros(self.size, bool)
        self._flatten, self._pack = _flattener(self.observation_space), _packer(self.action_space)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if self._mode != AutoresetMode.NEXT_STEP and not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            raise ValueError(f"{env} may not be able to reset single members, so it needs the NEXT_STEP autoreset mode")

    def reset(self, seed: int | None) -> list[Any]:
        self.at_last = np.zeros(self.size, bool)
        return self._flatten(self._env.reset(seed=seed)[0])

    def step(self, actions: Sequence[np.ndarray]) -> list[Any]:
        if (restarts := np.asarray(self.at_last)).all():
            return [[(_FIRST, 0.0, 1.0)] * self.size, *self.reset(None)]
        observation, reward, terminated, truncated, info = self._env.step(self._pack(actions))
        leaves, ended = [np.copy(leaf) for leaf in self._flatten(observation)], terminated | truncated
        if self._mode == AutoresetMode.SAME_STEP:
            for member in np.flatnonzero(ended):
                for leaf, final in zip(leaves, self._flatten(info["final_obs"][member]), strict=True):
                    leaf[member] = final
        # Only NEXT_STEP holds a member still for its boundary step. Otherwise it took a step that nobody sees, and
        # is reset after it. With autoreset disabled, it must be reset before that step too.
        resets = restarts | ended if self._mode == AutoresetMode.DISABLED else restarts
        if self._mode != AutoresetMode.NEXT_STEP and resets.any():
            fresh, _ = self._env.reset(options={"reset_mask": resets})
            for leaf, first in zip(leaves, self._flatten(fresh), strict=True):
                leaf[restarts] = first[restarts]
        self.at_last = ended & ~restarts
        header = np.column_stack([np.where(ended, _LAST, _MID), reward, ~terminated])
        header[restarts] = _FIRST, 0.0, 1.0
        return [header, *leaves]


def _is_nest(space: gymnasium.Space) -> bool:
    return isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple)


def _flattener(space: gymnasium.Space) -> Callable[[Any], list[Any]]:
    """From a value to its leaves, in `tf.nest` order. The space decides what is a leaf, so a list can be one."""
    if not _is_nest(space):
        return lambda value: [value]
    keys = sorted(space.keys()) if isinstance(space, gymnasium.spaces.Dict) else range(len(space))  # type: ignore[arg-type]
    parts = [(key, _flattener(space[key])) for key in keys]  # type: ignore[index]
    return lambda value: [leaf for key, flatten in parts for leaf in flatten(value[key])]


def _packer(space: gymnasium.Space) -> Callable[[Sequence[Any]], Any]:
    if not _is_nest(space):
        return lambda leaves: leaves[0]
    structure = spec_of(space)
    return lambda leaves: tf.nest.pack_sequence_as(structure, leaves)
