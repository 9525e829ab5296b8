"""Batches of Gymnasium environments, stepped in NumPy with boundary steps between their episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tfrl import specs
from tfrl.environments.python_bridge import Members, flattener, packer
from tfrl.environments.spaces import spec_of
from tfrl.trajectories import StepType

_FIRST, _MID, _LAST = map(int, (StepType.FIRST, StepType.MID, StepType.LAST))


class _Gymnasium(Members):
    """What both kinds share: the specs, and a mask from `info` that becomes part of the observation."""

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space, mask_key: str | None) -> None:
        self.observation_spec, self.action_spec = spec_of(observation_space), spec_of(action_space)
        self._flatten, self._pack = flattener(self.observation_spec), packer(self.action_spec)
        self._is_dict = isinstance(self.observation_spec, Mapping)
        wanted = isinstance(action_space, gymnasium.spaces.Discrete)
        self._mask_key: str | None = None
        self._undecided = mask_key if wanted else None
        self.at_last: Any = [False] * self.size

    def _look_for_mask(self, info: Mapping[str, Any]) -> None:
        """The first `info` decides."""
        if self._undecided in info:
            self._mask_key, count = self._undecided, specs.action_count(self.action_spec, "a mask")
            self.observation_spec = self._joined(self.observation_spec, specs.BoundedTensorSpec([count], "int8", 0, 1))
            self._flatten, self._no_mask = flattener(self.observation_spec), np.zeros(count, bool)
        self._undecided = None

    def _leaves(self, observation: Any, info: Mapping[str, Any]) -> list[Any]:
        """A missing mask allows nothing, which is a fault unless the episode has terminated."""
        if self._mask_key is not None:
            observation = self._joined(observation, np.not_equal(info.get(self._mask_key, self._no_mask), 0))
        return self._flatten(observation)

    def _joined(self, observation: Any, mask: Any) -> dict[str, Any]:
        return {**(observation if self._is_dict else {"observation": observation}), "action_mask": mask}


class Singles(_Gymnasium):
    """Separate environments, one after another. `SyncVectorEnv` would cost more than a simple one's own step."""

    def __init__(self, envs: Sequence[gymnasium.Env], mask_key: str | None) -> None:
        self.envs, self.size = envs, len(envs)
        super().__init__(envs[0].observation_space, envs[0].action_space, mask_key)

    def reset(self, seed: int) -> list[Any]:
        self.at_last, firsts = [False] * self.size, [env.reset(seed=seed + i) for i, env in enumerate(self.envs)]
        if not (isinstance(firsts[0], tuple) and len(firsts[0]) == 2 and isinstance(firsts[0][1], Mapping)):
            raise ValueError("the environment's reset must return (observation, info), as in Gymnasium")
        self._look_for_mask(firsts[0][1])
        return [*zip(*(self._leaves(*first) for first in firsts), strict=True)]

    def step(self, actions: Sequence[np.ndarray]) -> list[Any]:
        rows = []
        for i, env in enumerate(self.envs):
            if self.at_last[i]:
                (observation, info), header = env.reset(), (_FIRST, 0.0, 1.0)
            else:
                if len(outcome := env.step(self._pack([x[i] for x in actions]))) != 5:
                    raise ValueError("step must return (observation, reward, terminated, truncated, info)")
                observation, reward, terminated, truncated, info = outcome
                header = (_LAST if terminated or truncated else _MID, float(reward), float(not terminated))
            self.at_last[i] = header[0] == _LAST
            rows.append((header, *self._leaves(observation, info)))
        return [*zip(*rows, strict=True)]

    def render(self) -> Any:
        return picture(self.envs[0].unwrapped)


class Vector(_Gymnasium):
    """A vector environment, in any autoreset mode."""

    def __init__(self, env: VectorEnv, mask_key: str | None) -> None:
        self.envs, self.size, self._env = [env], env.num_envs, env
        super().__init__(env.single_observation_space, env.single_action_space, mask_key)
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        if self._mode != AutoresetMode.NEXT_STEP and not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            raise ValueError(f"{env} may not be able to reset single members, so it needs the NEXT_STEP autoreset mode")

    def reset(self, seed: int | None) -> list[Any]:
        self.at_last, (observation, info) = np.zeros(self.size, bool), self._env.reset(seed=seed)
        self._look_for_mask(info)
        return self._batch(observation, info)

    def step(self, actions: Sequence[np.ndarray]) -> list[Any]:
        if (restarts := np.asarray(self.at_last)).all():
            return [[(_FIRST, 0.0, 1.0)] * self.size, *self.reset(None)]
        if self._mask_key is not None:  # A step that nobody sees must be an allowed one too.
            actions = [np.where(restarts, self._spare_actions, actions[0])]
        observation, reward, terminated, truncated, info = self._env.step(self._pack(actions))
        leaves, ended = self._batch(observation, info), terminated | truncated
        if self._mode == AutoresetMode.SAME_STEP:
            for member in np.flatnonzero(ended):
                final_info = {key: x[member] for key, x in info["final_info"].items() if key == self._mask_key}
                for leaf, final in zip(leaves, self._leaves(info["final_obs"][member], final_info), strict=True):
                    leaf[member] = final
        # Only NEXT_STEP holds a member still for its boundary step. Otherwise it took a step that nobody sees, and
        # is reset after it. With autoreset disabled, it must be reset before that step too.
        resets = restarts | ended if self._mode == AutoresetMode.DISABLED else restarts
        if self._mode != AutoresetMode.NEXT_STEP and resets.any():
            fresh = self._batch(*self._env.reset(options={"reset_mask": resets}), resets)
            for leaf, first in zip(leaves, fresh, strict=True):
                leaf[restarts] = first[restarts]
        self.at_last = ended & ~restarts
        header = np.column_stack([np.where(ended, _LAST, _MID), reward, ~terminated])
        header[restarts] = _FIRST, 0.0, 1.0
        return [header, *leaves]

    def render(self) -> Any:
        raise ValueError("pictures need a single environment, and this factory makes a vector one")

    def _batch(self, observation: Any, info: Mapping[str, Any], members: Any = True) -> list[np.ndarray]:
        """Copies of the leaves. It notes an allowed action for each of the `members` that `info` is about."""
        if self._mask_key is not None:
            info = {self._mask_key: info.get(self._mask_key, [self._no_mask] * self.size)}
            allowed = np.argmax(np.stack(info[self._mask_key]), axis=1) + self.action_spec.minimum
            self._spare_actions: np.ndarray = (
                allowed if members is True else np.where(members, allowed, self._spare_actions)
            )
        return [np.copy(leaf) for leaf in self._leaves(observation, info)]


def picture(env: gymnasium.Env) -> Any:
    if "rgb_array" not in env.metadata.get("render_modes", ()):
        raise ValueError(f"{type(env).__name__} has no rgb_array among its render modes")
    env.render_mode = "rgb_array"
    try:
        return env.render()
    except gymnasium.error.DependencyNotInstalled as error:
        raise ValueError(str(error)) from None
