"""Environments that run in Python, stepped from eager or graph code."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.callbacks import Layout, call_python
from tfrl.environments.base import Environment
from tfrl.seeding import RandomStream
from tfrl.trajectories import StepType, TimeStep, restart


class Members(abc.ABC):
    """A batch of Python environments. Nests of actions and observations come and go as lists of batched leaves.

    Attributes:
        envs: What has to be closed.
        observation_spec: It may not be known until after the first reset.
        at_last: For each member, whether its next step is a reset.
    """

    envs: Sequence[Any]
    size: int
    observation_spec: Any
    action_spec: Any
    at_last: Any

    @abc.abstractmethod
    def reset(self, seed: int) -> list[Any]:
        """The first observations. Member i is seeded with `seed + i`."""

    @abc.abstractmethod
    def step(self, actions: Sequence[np.ndarray]) -> list[Any]:
        """A row of step type, reward and discount for each member; then the observations."""

    @abc.abstractmethod
    def render(self) -> Any:
        """A picture of the first member."""


class PythonBridge(Environment):
    in_python = True

    def __init__(self, members: Members, seed: int) -> None:
        self._members, random = members, RandomStream(seed, "environment")
        first = members.reset(int(random.integers([], 2**31)))
        super().__init__(members.observation_spec, members.action_spec, members.size, seed)
        self._random, leaves = random, tf.nest.flatten(self._observation_spec)
        self._leaves = [((self.batch_size, *leaf.shape), leaf.dtype.as_numpy_dtype) for leaf in leaves]
        self._answer = [((self.batch_size, 3), np.float32), *self._leaves]
        self._flatten, self._packed = flattener(self._action_spec), packer(self._observation_spec)
        self.commit(restart(self._packed(_call_python(lambda _: first, [], self._leaves))))

    def simulate(self, action: Any) -> TimeStep:
        return self.outcome(self.exchange(action))

    def exchange(self, action: Any) -> list[tf.Tensor]:
        return _call_python(self._members.step, self._flatten(action), self._answer)

    def outcome(self, answer: list[tf.Tensor]) -> TimeStep:
        step_type, reward, discount = tf.unstack(answer[0], axis=1)
        return TimeStep(tf.cast(step_type, tf.int32), reward, discount, self._packed(answer[1:]))

    def render(self) -> np.ndarray:
        return self._members.render()

    def resume(self) -> None:
        """Python state is not in a checkpoint, so the episodes under way are truncated where they were saved."""
        first = self._reset()
        if not self.episodic:
            self.commit(restart(first))
            return
        self._members.at_last = [True] * self.batch_size
        self.commit(self.current_time_step()._replace(step_type=tf.fill([self.batch_size], StepType.LAST)))

    def close(self) -> None:
        for env in self._members.envs:
            env.close()

    def _reset(self) -> Any:
        seed = self._random.integers([], 2**31)
        return self._packed(_call_python(lambda seeds: self._members.reset(int(seeds[0])), [seed], self._leaves))


def flattener(spec: Any) -> Callable[[Any], list[Any]]:
    """From a value to its leaves, in `tf.nest` order. The spec decides what is a leaf, so a list can be one."""
    if not tf.nest.is_nested(spec):
        return lambda value: [value]
    parts = [(key, flattener(spec[key])) for key in (sorted(spec) if isinstance(spec, dict) else range(len(spec)))]

    def flatten(value: Any) -> list[Any]:
        try:
            return [leaf for key, of_part in parts for leaf in of_part(value[key])]
        except KeyError as error:
            raise ValueError(f"the environment's observation lacks the key {error}") from None

    return flatten


def packer(spec: Any) -> Callable[[Sequence[Any]], Any]:
    return functools.partial(tf.nest.pack_sequence_as, spec) if tf.nest.is_nested(spec) else lambda leaves: leaves[0]


def require_distinct(envs: Sequence[Any]) -> None:
    if len({id(getattr(env, "unwrapped", env)) for env in envs}) < len(envs):
        raise ValueError("the factory returned the same environment twice: it must make a new one on every call")


def _call_python(
    function: Callable[[Sequence[np.ndarray]], list[Any]], arguments: list[tf.Tensor], results: list[Layout]
) -> list[tf.Tensor]:
    shapes, types = zip(*results, strict=True)
    whole = [place for place, dtype in enumerate(types) if np.issubdtype(dtype, np.integer)]

    def converted(arrays: list[np.ndarray]) -> list[np.ndarray]:
        given = function(arrays)
        # These are copies, since environments reuse their arrays.
        values = [np.array(value, dtype) for value, dtype in zip(given, types, strict=True)]
        if tuple(value.shape for value in values) != shapes:
            got, expected = next((v.shape, s) for v, s in zip(values, shapes, strict=True) if v.shape != s)
            raise ValueError(f"the environment gave an observation of shape {got[1:]}; its space says {expected[1:]}")
        for place in whole:
            if not np.array_equal(given[place], values[place]):
                kind = values[place].dtype
                raise ValueError(f"the environment gave an observation that its space's {kind} cannot hold")
        return values

    return call_python(converted, arguments, results)
