"""What stands between collecting and learning: it keeps experience, says when updates are due, and gives batches."""

import abc
import inspect

import keras
import tensorflow as tf

from tfrl import replicas, specs
from tfrl.agents import Agent, LossInfo
from tfrl.data import PrioritizedReplayBuffer, ReplayBuffer
from tfrl.environments import Environment
from tfrl.faults import check_counts, check_fractions, check_sizes
from tfrl.ops.quantile_loss import estimating_losses
from tfrl.policies.greedy import Schedule
from tfrl.state import Slots, Stateful
from tfrl.trajectories import Trajectory


class Feed(Stateful, abc.ABC):
    """Updates begin after `warmup_steps`. A run ends at `last_step`, if the feed has nothing more to give by then."""

    warmup_steps, last_step = 0, tf.int64.max

    @abc.abstractmethod
    def add_batch(self, trajectory: Trajectory) -> None: ...

    @abc.abstractmethod
    def updates_due(self, steps: tf.Tensor) -> tf.Tensor:
        """The calls of `train` that a run has made by the time that it has taken `steps`."""

    @abc.abstractmethod
    def next_batch(self) -> Trajectory: ...

    def teach(self, agent: Agent) -> LossInfo:
        with estimating_losses():
            return agent.train(self.next_batch())


class ReplayFeed(Feed):
    """Samples from a replay buffer. Steps are summed over the environment's batch. Replicas share the sizes out.

    Args:
        environment: Where experience comes from.
        agent: What learns from it.
        capacity: The steps that are kept.
        batch_size: Windows sampled for an update.
        collect_steps: Steps between rounds of updates.
        updates: Updates in a round.
        warmup_steps: Steps before learning begins.
        priority_exponent: Above 0, windows are drawn in proportion to their latest loss to this power.
        importance_exponent: The share of that bias that weights undo: a number, or a schedule of updates.
        reward_limit: If given, the agent learns from rewards clipped to ± this. Metrics see the true ones.
        seed: Fixes which windows are sampled.
    """

    def __init__(
        self,
        environment: Environment,
        agent: Agent,
        *,
        capacity: int = 100_000,
        batch_size: int = 64,
        collect_steps: int = 1,
        updates: int = 1,
        warmup_steps: int = 1000,
        priority_exponent: float = 0.0,
        importance_exponent: float | Schedule = 0.5,
        reward_limit: float | None = None,
        seed: int = 0,
    ) -> None:
        check_counts(1, batch_size=batch_size, collect_steps=collect_steps, updates=updates)
        check_counts(0, warmup_steps=warmup_steps)
        if agent.on_policy:
            raise ValueError(f"{type(agent).__name__} learns from its latest steps only, so it cannot use a ReplayFeed")
        check_fractions(priority_exponent=priority_exponent)
        if priority_exponent and len(inspect.signature(agent.train).parameters) < 2:
            raise ValueError(
                f"for priorities, {type(agent).__name__}.train must also take `weights`, and give extra['errors']"
            )
        if not callable(importance_exponent):
            check_fractions(importance_exponent=importance_exponent)
        if reward_limit is not None:
            check_sizes(reward_limit=reward_limit)
        check_counts(1, capacity=capacity)
        replica = replicas.current()
        layout = (
            agent.collect_data_spec,
            environment.batch_size,
            capacity // replica.count,
            seed,
            environment.frame_stack,
        )
        self._shape = replica.share(batch_size, "batch_size"), agent.train_sequence_length
        if priority_exponent:
            self.replay: ReplayBuffer = PrioritizedReplayBuffer(
                *layout, num_steps=self._shape[1], exponent=priority_exponent
            )
        else:
            self.replay = ReplayBuffer(*layout)
        self._collect_steps, self._updates = collect_steps, updates
        self._correction, self._reward_limit = importance_exponent, reward_limit
        self.warmup_steps = max(warmup_steps, replica.count * environment.batch_size * agent.train_sequence_length)

    def add_batch(self, trajectory: Trajectory) -> None:
        if self._reward_limit:
            trajectory = trajectory._replace(
                reward=tf.clip_by_value(trajectory.reward, -self._reward_limit, self._reward_limit)
            )
        self.replay.add_batch(trajectory)

    def updates_due(self, steps: tf.Tensor) -> tf.Tensor:
        return tf.maximum(steps - self.warmup_steps, 0) // self._collect_steps * self._updates

    def next_batch(self) -> Trajectory:
        return self.replay.sample(*self._shape)

    def teach(self, agent: Agent) -> LossInfo:
        if not isinstance(self.replay, PrioritizedReplayBuffer):
            return super().teach(agent)
        correction = self._correction(agent.train_step_counter) if callable(self._correction) else self._correction
        windows, rows, weights = self.replay.sample_by_priority(self._shape[0], tf.cast(correction, tf.float32))
        info = agent.train(windows, weights)  # type: ignore[call-arg]
        self.replay.update_priorities(rows, info.extra["errors"])
        return info


class LatestStepFeed(Feed):
    """One update on each step of the environment's batch, as soon as it is taken. It draws nothing with `seed`."""

    def __init__(self, environment: Environment, agent: Agent, *, seed: int = 0) -> None:
        self._replica = replicas.current()
        self._batch_size = environment.batch_size * self._replica.count
        self._latest = Slots(agent.collect_data_spec, environment.batch_size)

    def add_batch(self, trajectory: Trajectory) -> None:
        self._latest.write(trajectory)

    def updates_due(self, steps: tf.Tensor) -> tf.Tensor:
        return steps // self._batch_size

    def next_batch(self) -> Trajectory:
        """Every replica's rows, so that all keep the same statistics, whatever those are."""
        return self._replica.gather(self._latest.read())

    def teach(self, agent: Agent) -> LossInfo:
        batch = self.next_batch()
        return self._replica.between_sums(lambda: agent.train(batch))


class RolloutFeed(Feed):
    """One call of `train` on each stretch of steps, as soon as it is complete. It draws nothing with `seed`.

    Args:
        environment: Where experience comes from.
        agent: What learns from it.
        length: The steps of each member of the environment's batch, boundary steps too. The agent has a default.
    """

    def __init__(self, environment: Environment, agent: Agent, *, length: int | None = None, seed: int = 0) -> None:
        self._length = agent.train_sequence_length - 1 if length is None else length
        check_counts(1, length=self._length)
        self._environment = environment
        self._rows = Slots(specs.batched(agent.collect_data_spec, environment.batch_size), self._length)
        self._added = tf.Variable(0, dtype=tf.int64, trainable=False)

    def add_batch(self, trajectory: Trajectory) -> None:
        self._rows.write(tf.nest.map_structure(lambda x: x[None], trajectory), self._added[None] % self._length)
        self._added.assign_add(1)

    def updates_due(self, steps: tf.Tensor) -> tf.Tensor:
        return self._added // self._length

    def next_batch(self) -> Trajectory:
        """[B, length + 1]. The last row is where the environment stands now, to bootstrap from."""
        rows, now = self._rows.read(), self._environment.current_time_step()
        last = tf.nest.map_structure(lambda x: tf.zeros_like(x[0]), rows)
        last = last._replace(step_type=now.step_type, observation=now.observation)
        return tf.nest.map_structure(lambda x, end: keras.ops.swapaxes(tf.concat([x, end[None]], 0), 0, 1), rows, last)
