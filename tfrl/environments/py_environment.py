"""Environments written as for TF-Agents: one world, in NumPy, that returns time steps."""

import abc
import copy
import functools
import inspect
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfrl import specs, time_step
from tfrl.environments.python_bridge import Members, PythonBridge, flattener, packer, require_distinct
from tfrl.faults import check_counts
from tfrl.seeding import derive_seed
from tfrl.trajectories import TimeStep, restart

_SEARCH_DEPTH, _SEARCH_WIDTH = 3, 256  # For generators, as in `self.world.weather.rng` or `self.players[0].rng`.


class PyEnvironment(abc.ABC):
    """Subclasses write the two specs, and `_reset` and `_step`, which return what `tfrl.time_step` makes.

    Stepping after an episode's end begins the next.
    """

    _current_time_step: TimeStep | None = None

    def __init__(self, handle_auto_reset: bool = True) -> None:  # noqa: B027
        """It always resets itself. TF-Agents' programs ask for that."""

    @abc.abstractmethod
    def observation_spec(self) -> Any: ...

    @abc.abstractmethod
    def action_spec(self) -> Any: ...

    def time_step_spec(self) -> TimeStep:
        return specs.time_step_spec(self.observation_spec())

    def current_time_step(self) -> TimeStep | None:
        return self._current_time_step

    def reset(self) -> TimeStep:
        self._current_time_step = self._reset()
        return self._current_time_step

    def step(self, action: Any) -> TimeStep:
        if self._current_time_step is None or self._current_time_step.is_last():
            return self.reset()
        self._current_time_step = self._step(action)
        return self._current_time_step

    def seed(self, seed: int) -> None:
        """Starts each random generator among its attributes, or theirs, again: copies differ, and a run repeats."""
        kinds = np.random.Generator | np.random.RandomState | random.Random
        for number, source in enumerate(x for x in _attributes(self, _SEARCH_DEPTH) if isinstance(x, kinds)):
            if isinstance(source, np.random.Generator):
                source.bit_generator.state = type(source.bit_generator)([seed, number]).state
            else:
                source.seed(derive_seed(seed, str(number)) % 2**32)

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        raise ValueError(f"{type(self).__name__} has no render method")

    def close(self) -> None:  # noqa: B027
        """Releases what the environment holds."""

    @abc.abstractmethod
    def _reset(self) -> TimeStep: ...

    @abc.abstractmethod
    def _step(self, action: Any) -> TimeStep: ...


class BanditPyEnvironment(PyEnvironment):
    """Subclasses write `_observe`, which gives a new context, and `_apply_action`, which gives an arm's reward."""

    def __init__(self, observation_spec: Any, action_spec: Any) -> None:
        self._observation_spec, self._action_spec = observation_spec, action_spec

    def observation_spec(self) -> Any:
        return self._observation_spec

    def action_spec(self) -> Any:
        return self._action_spec

    def step(self, action: Any) -> TimeStep:
        self._current_time_step = self._step(action)
        return self._current_time_step

    def _reset(self) -> TimeStep:
        return time_step.restart(self._observe())

    def _step(self, action: Any) -> TimeStep:
        reward = self._apply_action(action)
        return time_step.termination(self._observe(), reward)

    @abc.abstractmethod
    def _observe(self) -> Any: ...

    @abc.abstractmethod
    def _apply_action(self, action: Any) -> Any: ...


class TFPyEnvironment(PythonBridge):
    """A batch of `PyEnvironment`s, from a function that makes one, or from one that is copied for the others."""

    def __init__(
        self, environment: PyEnvironment | Callable[[], PyEnvironment], batch_size: int = 1, seed: int = 0
    ) -> None:
        check_counts(1, batch_size=batch_size)
        self._factory = environment if callable(environment) else functools.partial(copy.deepcopy, environment)
        first = environment() if callable(environment) else environment
        if not isinstance(first, PyEnvironment):
            raise ValueError(f"expected a PyEnvironment, and tfrl's other environments need no wrapper; got {first!r}")
        self.episodic = not isinstance(first, BanditPyEnvironment)
        super().__init__(_PyMembers([first, *(self._factory() for _ in range(batch_size - 1))]), seed)

    def current_time_step(self) -> TimeStep:
        current = super().current_time_step()
        return current if self.episodic else restart(current.observation)

    def clone(self, batch_size: int) -> TFPyEnvironment:
        twin = TFPyEnvironment(self._factory, batch_size)
        require_distinct([*self._members.envs, *twin._members.envs])
        return twin


class _PyMembers(Members):
    def __init__(self, envs: Sequence[PyEnvironment]) -> None:
        require_distinct(envs)
        self.envs, self.size = envs, len(envs)
        self.observation_spec, self.action_spec = specs.plain((envs[0].observation_spec(), envs[0].action_spec()))
        self._flatten, self._pack = flattener(self.observation_spec), packer(self.action_spec)

    def reset(self, seed: int) -> list[Any]:
        for i, env in enumerate(self.envs):
            type(env).seed(env, seed + i)  # An attribute may have that name too.
        return self._columns([env.reset() for env in self.envs])[1:]

    def step(self, actions: Sequence[np.ndarray]) -> list[Any]:
        moves = (self._pack([x[i] for x in actions]) for i in range(self.size))
        members = zip(self.envs, moves, self.at_last, strict=True)
        return self._columns([env.reset() if ended else env.step(action) for env, action, ended in members])

    def render(self) -> Any:
        return self.envs[0].render()

    def _columns(self, steps: list[TimeStep]) -> list[Any]:
        if not isinstance(steps[0], TimeStep):
            raise ValueError(f"_reset and _step must return time steps, from tfrl.time_step; got {steps[0]!r}")
        self.at_last = [False] * self.size  # Each knows when to reset itself.
        return [
            *zip(
                *(([np.asarray(x).item() for x in step[:3]], *self._flatten(step.observation)) for step in steps),
                strict=True,
            )
        ]


def _attributes(holder: Any, depth: int) -> Iterator[Any]:
    """With a container's first items."""
    if depth and not (inspect.ismodule(holder) or inspect.isclass(holder)):
        items = holder.values() if isinstance(holder, dict) else holder if isinstance(holder, list | tuple) else ()
        for value in (*getattr(holder, "__dict__", {}).values(), *itertools.islice(items, _SEARCH_WIDTH)):
            yield value
            yield from _attributes(value, depth - 1)
