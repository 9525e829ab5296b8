"""Any Gymnasium environment behind tfrl's protocol."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from tfrl.environments.gymnasium_members import Singles, Vector, refuse_running_statistics
from tfrl.environments.python_bridge import Members, PythonBridge, require_distinct
from tfrl.factories import Factory, Workers, in_worker, make, repeating
from tfrl.faults import check_counts


class GymnasiumEnvironment(PythonBridge):
    """Gymnasium's environments, and others with their interface.

    Args:
        id_or_factory: An id such as "CartPole-v1" or "my_module:Mine-v0", or a function that makes a new
            environment on every call. If it makes a vector environment, in any autoreset mode, that is the batch.
        batch_size: How many copies of a single environment to step together.
        seed: Fixes every member's own random stream.
        action_repeat: How many times a single environment plays each action. That counts as one step.
        options: Keyword arguments for `gymnasium.make`, or for the factory.
        subprocesses: Whether each copy has a process of its own. Those for evaluation do not.
        mask_key: If the first `info` has this key, that mask joins the observation as "action_mask". None ignores it.
    """

    def __init__(
        self,
        id_or_factory: str | Factory,
        batch_size: int = 1,
        seed: int = 0,
        action_repeat: int = 1,
        options: Mapping[str, Any] | None = None,
        subprocesses: bool = False,
        mask_key: str | None = "action_mask",
    ) -> None:
        check_counts(1, batch_size=batch_size, action_repeat=action_repeat)
        if not (isinstance(id_or_factory, str) or callable(id_or_factory)):
            raise ValueError(f"id_or_factory must be an id, or a function that makes one; got {id_or_factory}")
        maker = functools.partial(make, id_or_factory) if isinstance(id_or_factory, str) else id_or_factory
        self._factory: Factory = functools.partial(maker, **options or {})
        if action_repeat > 1:
            self._factory = functools.partial(repeating, self._factory, action_repeat)
        self._mask_key = mask_key
        entry = gymnasium.registry.get(id_or_factory) if isinstance(id_or_factory, str) else None
        super().__init__(self._make_members(batch_size, subprocesses, entry), seed)

    def clone(self, batch_size: int) -> GymnasiumEnvironment:
        twin = GymnasiumEnvironment(self._factory, batch_size, mask_key=self._mask_key)
        require_distinct([*self._members.envs, *twin._members.envs])
        return twin

    def _make_members(self, batch_size: int, subprocesses: bool, entry: EnvSpec | None) -> Members:
        first = self._factory()
        if isinstance(first, VectorEnv):
            return Vector(first, self._mask_key)
        if not isinstance(first, gymnasium.Env):
            raise ValueError(f"the factory must return a Gymnasium environment; got {first!r}")
        if not (hasattr(first, "observation_space") and hasattr(first, "action_space")):
            raise ValueError(f"{type(first).__name__} needs an observation_space and an action_space")
        if subprocesses:
            refuse_running_statistics(first)
            first.close()
            factory = functools.partial(in_worker, self._factory, os.getpid(), entry, self._mask_key)
            return Vector(Workers([factory] * batch_size), self._mask_key)
        envs: list[Any] = [first, *(self._factory() for _ in range(batch_size - 1))]
        require_distinct(envs)
        return Singles(envs, self._mask_key)
