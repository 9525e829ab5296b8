"""The bandit protocol: dynamics say what is seen and paid at a time, and the environment keeps the clock."""

import abc
import functools
import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfrl import replicas, specs
from tfrl.changes import ChangeLog
from tfrl.environments.base import Environment
from tfrl.seeding import RandomStream, without_python_draws
from tfrl.state import Stateful
from tfrl.trajectories import StepType, TimeStep, restart


class EnvironmentDynamics(Stateful, abc.ABC):
    """Subclasses write `observation` and `reward`, and give the three attributes, as values or as properties.

    Keep state in `tf.Variable` attributes, and draw from `self.random`. Then a run
    repeats and resumes. `t` is the int64 count of decisions made so far.
    """

    batch_size: int
    observation_spec: Any
    action_spec: specs.BoundedTensorSpec
    changes: ChangeLog | None = None
    seed = 0

    @functools.cached_property
    def random(self) -> RandomStream:
        return RandomStream(self.seed, "dynamics")

    @functools.cached_property
    def shared_random(self) -> RandomStream:
        """For the world's own parameters, which the replicas of a run must agree on. Alone, it is `random`."""
        return self.random if replicas.current().count == 1 else RandomStream(self.seed, "world", shared=True)

    @abc.abstractmethod
    def observation(self, t: tf.Tensor) -> Any:
        """The next batch of contexts."""

    @abc.abstractmethod
    def reward(self, observation: Any, t: tf.Tensor) -> tf.Tensor:
        """[B,A]: what every arm would pay. This is where the world moves on to time `t`."""

    def expected_reward(self, observation: Any) -> tf.Tensor:
        """[B,A] without noise, in the world as the last `reward` left it. Write this to have regret measured."""
        raise NotImplementedError(f"{type(self).__name__} does not say what rewards to expect")

    def compute_optimal_reward(self, observation: Any) -> tf.Tensor:
        return tf.reduce_max(self._on_offer(observation), axis=1)

    def compute_optimal_action(self, observation: Any) -> tf.Tensor:
        best = tf.argmax(self._on_offer(observation), axis=1)
        return tf.cast(best, self.action_spec.dtype) + self.action_spec.minimum

    def _on_offer(self, observation: Any) -> tf.Tensor:
        """The expected rewards, without those of arms that a mask forbids."""
        expected = _table(self.expected_reward(observation), "expected_reward", None, self.action_spec)
        masked = isinstance(observation, Mapping) and "mask" in observation
        return tf.where(tf.cast(observation["mask"], tf.bool), expected, -math.inf) if masked else expected


class NonStationaryStochasticEnvironment(Environment):
    """Runs dynamics. Time advances by the batch size at each step, and `reset` only draws new contexts.

    `step` returns LAST with the next contexts, and `current_time_step` shows those as FIRST. `seed` starts the
    dynamics' stream again, and so fixes all that they draw from now on.
    """

    episodic = False

    def __init__(self, environment_dynamics: EnvironmentDynamics, seed: int | None = None) -> None:
        self.dynamics = dynamics = environment_dynamics
        if not isinstance(dynamics, EnvironmentDynamics):
            raise ValueError(f"environment_dynamics must be an object, such as @Seasons() in gin; got {dynamics!r}")
        specs.action_count(dynamics.action_spec, "a bandit environment")
        super().__init__(dynamics.observation_spec, dynamics.action_spec, dynamics.batch_size, seed=0)
        self._random, self.changes = dynamics.random, dynamics.changes
        self.knows_regret = type(dynamics).expected_reward is not EnvironmentDynamics.expected_reward
        self._time = tf.Variable(0, dtype=tf.int64, trainable=False)
        self._stride = self.batch_size * replicas.current().count
        if dynamics.shared_random is not dynamics.random and seed is not None:
            dynamics.shared_random.reseed(seed)
        self.reset(seed)

    def current_time_step(self) -> TimeStep:
        return restart(super().current_time_step().observation)

    @without_python_draws
    def simulate(self, action: tf.Tensor) -> TimeStep:
        rewards = self.dynamics.reward(self.current_time_step().observation, self._time.value())
        reward = self._taken(rewards, "reward", action)
        self._time.assign_add(self._stride)
        batch = [self.batch_size]
        return TimeStep(tf.fill(batch, StepType.LAST), reward, tf.zeros(batch), self._reset())

    def compute_optimal_reward(self, observation: Any) -> tf.Tensor:
        """[B], in the world of the step just taken. So are the next two."""
        return self.dynamics.compute_optimal_reward(observation)

    def compute_optimal_action(self, observation: Any) -> tf.Tensor:
        return self.dynamics.compute_optimal_action(observation)

    def compute_expected_reward(self, observation: Any, action: tf.Tensor) -> tf.Tensor:
        return self._taken(self.dynamics.expected_reward(observation), "expected_reward", action)

    def _reset(self) -> Any:
        observation = self.dynamics.observation(self._time.value())
        return specs.conform(observation, self._observation_spec, "the dynamics' observation", self.batch_size)

    def _taken(self, rewards: Any, name: str, action: tf.Tensor) -> tf.Tensor:
        arm = tf.convert_to_tensor(action - self._action_spec.minimum)
        return tf.gather(_table(rewards, name, arm.shape[0], self._action_spec), arm, batch_dims=1)


def _table(rewards: Any, name: str, rows: int | None, action_spec: specs.BoundedTensorSpec) -> tf.Tensor:
    rewards, shape = tf.cast(rewards, tf.float32), (rows, specs.action_count(action_spec, "a bandit environment"))
    if not rewards.shape.is_compatible_with(shape):
        raise ValueError(f"the dynamics' {name} must have shape [B,A] = {shape}; got {rewards.shape}")
    return rewards


def arms_spec(n_arms: int) -> specs.BoundedTensorSpec:
    return specs.BoundedTensorSpec([], tf.int32, 0, n_arms - 1)
