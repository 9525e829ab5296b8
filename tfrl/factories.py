"""Functions that make Gymnasium's environments. A subprocess imports this file, so it stays clear of TensorFlow."""

import atexit
import os
import signal
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

Factory = Callable[..., Any]


def make(env_id: str, **options: Any) -> gymnasium.Env:
    try:
        return gymnasium.make(env_id, **options)
    except (gymnasium.error.Error, ImportError) as error:
        raise ValueError(f"cannot make the environment {env_id!r}: {error}") from error


def repeating(factory: Factory, times: int) -> gymnasium.Env:
    if not isinstance(env := factory(), gymnasium.Env):
        raise ValueError(f"action_repeat needs a single Gymnasium environment; got {env!r}")
    return gymnasium.wrappers.RepeatAction(env, times)


def in_worker(factory: Factory, parent: int, entry: EnvSpec | None, mask_key: str | None) -> gymnasium.Env:
    """`entry` is the environment's in the parent's registry, which a new process does not inherit."""
    if os.getpid() != parent:
        # The run needs its workers to finish a chunk. Ctrl-C goes to a whole group, and systemd signals every process.
        os.setpgrp()
        signal.signal(signal.SIGTERM, lambda *_: None)  # `SIG_IGN` would pass to the programs that a worker starts.
    if entry:
        gymnasium.registry.setdefault(entry.id, entry)
    return _MaskOnly(factory(), mask_key)


class Workers(gymnasium.vector.AsyncVectorEnv):
    """Processes that run `in_worker`. They take no notice of SIGTERM, so ending them by force means killing them.

    That holds at exit too, or `multiprocessing` would wait for them for ever.
    """

    def __init__(self, factories: list[Factory]) -> None:
        self.processes = []
        try:
            super().__init__(factories)
        finally:
            for process in self.processes:
                process.terminate = process.kill  # type: ignore[method-assign]
                atexit.register(process.kill)


class _MaskOnly(gymnasium.Wrapper):
    """Blanks the rest of `info`. A vector environment would pickle it and stack it, which fails if its shapes vary."""

    def __init__(self, env: gymnasium.Env, mask_key: str | None) -> None:
        super().__init__(env)
        self._mask_key = mask_key

    def reset(self, **options: Any) -> Any:
        return self._blanked(*self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._blanked(*self.env.step(action))

    def _blanked(self, *outcome: Any) -> tuple[Any, ...]:
        *rest, info = outcome
        return *rest, {key: value if key == self._mask_key else None for key, value in info.items()}
