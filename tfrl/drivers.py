"""Loops that step an environment with a policy, and show every trajectory to observers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.callbacks import call_python
from tfrl.environments import Environment, PyEnvironment
from tfrl.faults import check_counts
from tfrl.functions import function
from tfrl.policies import Policy
from tfrl.trajectories import PolicyStep, TimeStep, count, from_transition

Observer = Callable[[Any], Any]


class Driver:
    """Observers get a `Trajectory`, and transition observers `(time_step, policy_step, next_time_step)`."""

    def __init__(
        self,
        env: Environment,
        policy: Policy,
        observers: Sequence[Observer] | None = None,
        transition_observers: Sequence[Observer] | None = None,
    ) -> None:
        if isinstance(env, PyEnvironment):
            raise ValueError("every driver needs a batch: wrap the environment in TFPyEnvironment")
        self.env, self.policy = env, policy
        self.observers, self.transition_observers = list(observers or ()), list(transition_observers or ())

    def observe(self, time_step: TimeStep, policy_step: PolicyStep, next_time_step: TimeStep) -> None:
        trajectory = from_transition(time_step, policy_step, next_time_step)
        for observer in self.observers:
            observer(trajectory)
        for observer in self.transition_observers:
            observer((time_step, policy_step, next_time_step))

    def compile_parts(self) -> bool:
        """`tfrl.function` asks this. A graph around a Python environment costs more than an XLA call on each side."""
        if self.env.in_python:
            self.act, self._react = function(self.act), function(self._react)  # type: ignore[method-assign]
        return self.env.in_python

    def _run(
        self, time_step: TimeStep | None, policy_state: Any, max_steps: float, max_episodes: float, iterations: Any
    ) -> tuple[TimeStep, Any]:
        """Steps until a limit is reached. An episode counts once the next one has begun."""

        def step(_: Any, left: tf.Tensor, time_step: TimeStep | None, state: Any) -> tuple[Any, ...]:
            chosen = self.act(time_step, state)
            return self._react(left, time_step, chosen, self.env.exchange(chosen.action))

        limits = [max_steps, max_episodes, math.inf if iterations is None else iterations]
        if policy_state is None:
            policy_state = self.policy.get_initial_state(self.env.batch_size)
        if tf.executing_eagerly() and all(limits):
            going: tuple[Any, ...] = True, _constant(*map(float, limits)), time_step, policy_state
            while going[0]:
                going = step(*going)
            return going[2:]
        left = tf.stack([tf.cast(limit, tf.float64) for limit in limits])
        start = tf.reduce_all(left > 0), left, time_step or self.env.current_time_step(), policy_state
        return tuple(tf.while_loop(lambda more, *_: more, step, start)[2:])

    def act(self, time_step: TimeStep | None = None, state: Any = ()) -> PolicyStep:
        chosen = self.policy.action(time_step or self.env.current_time_step(), state)
        return chosen._replace(action=self.env.check_action(chosen.action))

    def _react(self, left: tf.Tensor, before: TimeStep | None, chosen: PolicyStep, answer: Any) -> tuple[Any, ...]:
        """`left` counts down the steps, the episodes and the iterations."""
        before = before or self.env.current_time_step()
        self.observe(before, chosen, self.env.commit(self.env.outcome(answer)))
        current = self.env.current_time_step()  # For a bandit this is FIRST, where the step gave LAST.
        left -= tf.cast(tf.stack([count(~before.is_last()), count(current.is_first()), 1]), tf.float64)
        return tf.reduce_all(left > 0), left, current, chosen.state


class DynamicStepDriver(Driver):
    """Takes at least `num_steps` steps, summed over the batch and without boundary steps."""

    def __init__(
        self,
        env: Environment,
        policy: Policy,
        observers: Sequence[Observer] | None = None,
        transition_observers: Sequence[Observer] | None = None,
        num_steps: int = 1,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers)
        check_counts(0, num_steps=num_steps)
        self.num_steps = num_steps

    def run(
        self, time_step: TimeStep | None = None, policy_state: Any = None, maximum_iterations: int | None = None
    ) -> tuple[TimeStep, Any]:
        """Goes on from where the environment stands. Returns the time step and policy state that it ends at."""
        return self._run(time_step, policy_state, self.num_steps, math.inf, maximum_iterations)


class DynamicEpisodeDriver(Driver):
    """Runs at least `num_episodes` episodes, summed over the batch, each up to and with its boundary step."""

    def __init__(
        self,
        env: Environment,
        policy: Policy,
        observers: Sequence[Observer] | None = None,
        transition_observers: Sequence[Observer] | None = None,
        num_episodes: int = 1,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers)
        check_counts(0, num_episodes=num_episodes)
        self.num_episodes = num_episodes

    def run(
        self,
        time_step: TimeStep | None = None,
        policy_state: Any = None,
        num_episodes: int | None = None,
        maximum_iterations: int | None = None,
    ) -> tuple[TimeStep, Any]:
        """Resets the environment first, unless it is given the time step to go on from."""
        time_step = self.env.reset() if time_step is None else time_step
        episodes = self.num_episodes if num_episodes is None else num_episodes
        return self._run(time_step, policy_state, math.inf, episodes, maximum_iterations)


class PyDriver(Driver):
    """Runs until `max_steps` or `max_episodes`, for observers in plain Python: they get NumPy arrays.

    Inside `tf.function` they are called through `tf.numpy_function`, once a step as ever.
    """

    def __init__(
        self,
        env: Environment,
        policy: Policy,
        observers: Sequence[Observer] | None = None,
        transition_observers: Sequence[Observer] | None = None,
        max_steps: int | None = None,
        max_episodes: int | None = None,
    ) -> None:
        super().__init__(env, policy, observers, transition_observers)
        if not (max_steps or max_episodes):
            raise ValueError("PyDriver needs max_steps or max_episodes above 0; got neither")
        self.max_steps, self.max_episodes = max_steps or math.inf, max_episodes or math.inf

    def run(self, time_step: TimeStep | None = None, policy_state: Any = None) -> tuple[TimeStep, Any]:
        return self._run(time_step, policy_state, self.max_steps, self.max_episodes, None)

    def observe(self, time_step: TimeStep, policy_step: PolicyStep, next_time_step: TimeStep) -> None:
        transition = time_step, policy_step, next_time_step

        def in_python(arrays: list[np.ndarray]) -> list[np.ndarray]:
            Driver.observe(self, *tf.nest.pack_sequence_as(transition, arrays))
            return []

        call_python(in_python, tf.nest.flatten(transition), [])


@functools.lru_cache
def _constant(*values: float) -> tf.Tensor:
    return tf.constant(values, tf.float64)
