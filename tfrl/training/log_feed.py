"""Batches from a log. A step is an update."""

from typing import Any

import tensorflow as tf

from tfrl import replicas
from tfrl.agents import Agent, LossInfo
from tfrl.data import FixedReplayBuffer
from tfrl.environments import Environment
from tfrl.faults import check_counts
from tfrl.logs import Log
from tfrl.training.feeds import Feed, LatestStepFeed, ReplayFeed, RolloutFeed
from tfrl.trajectories import StepType, Trajectory

BATCH_SIZE = 256


class LogFeed(Feed):
    """Windows drawn from the log as from a replay. A bandit agent gets each row once, in order, and then the run ends.

    Args:
        environment: The log.
        agent: What learns from it.
        batch_size: Windows, or a bandit's rows, in an update.
        seed: Fixes which windows are sampled.
    """

    def __init__(self, environment: Log, agent: Agent, *, batch_size: int = BATCH_SIZE, seed: int = 0) -> None:
        check_counts(1, batch_size=batch_size)
        if len(environment.schema.columns) == environment.schema.mask_columns:
            raise ValueError("an agent needs at least one observation column; if there is no context, add a constant")
        if agent.on_policy and agent.train_sequence_length > 1:
            raise ValueError(f"{type(agent).__name__} learns only from its own actions, so it cannot learn from a log")
        if agent.on_policy and environment.sequential:
            raise ValueError(f"{type(agent).__name__} is a bandit agent, and this log has episodes")
        rows = environment.trajectory()
        if not agent.imitates and (rows.step_type == StepType.FIRST).all() and rows.discount.all():
            raise ValueError("every episode was cut short after one row, so the log never shows what an action led to")
        self._schema, self._rows, self._shape = environment.schema, environment.learned_rows, agent.log_sequence_length
        self._in_order = agent.on_policy
        self.batch_size = batch_size if self._in_order else replicas.current().share(batch_size, "batch_size")
        stored = tf.TensorSpec(environment.observation.shape[1:], environment.observation.dtype)
        self.replay = FixedReplayBuffer(rows, agent.collect_data_spec._replace(observation=stored), seed)
        self._given = tf.Variable(0, dtype=tf.int64, trainable=False)
        if self._in_order:
            self.last_step = -(-self._rows // batch_size)

    def add_batch(self, trajectory: Trajectory) -> None:
        """Nothing is collected."""

    def updates_due(self, steps: tf.Tensor) -> tf.Tensor:
        return steps

    def next_batch(self) -> Trajectory:
        return self._encoded(self.replay.sample(self.batch_size, self._shape))

    def teach(self, agent: Agent) -> LossInfo:
        if not self._in_order:
            return super().teach(agent)

        def learn(size: int) -> LossInfo:
            rows = self._given.assign_add(size) - size + tf.range(size, dtype=tf.int64)
            return agent.train(self._encoded(self.replay.windows(rows, 1)))

        whole, rest = divmod(self._rows, self.batch_size)
        if not (whole and rest):
            return learn(rest or self.batch_size)
        return tf.cond(self._given < whole * self.batch_size, lambda: learn(self.batch_size), lambda: learn(rest))

    def _encoded(self, windows: Trajectory) -> Trajectory:
        return windows._replace(observation=self._schema.encode(windows.observation))


def default_feed(environment: Environment, agent: Agent) -> Any:
    """The class of feed that suits the two."""
    if environment.offline:
        return LogFeed
    if not agent.on_policy:
        return ReplayFeed
    return LatestStepFeed if agent.train_sequence_length == 1 else RolloutFeed
