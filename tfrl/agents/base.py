"""The agent protocol."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfrl import bfloat16, specs
from tfrl.changes import ChangeLog
from tfrl.policies import Policy
from tfrl.state import Stateful, refuse_unseen
from tfrl.trajectories import Trajectory


class LossInfo(NamedTuple):
    """An update's scalar loss, and other results by name."""

    loss: tf.Tensor
    extra: dict[str, tf.Tensor]

    def only(self, diagnostics: Sequence[str]) -> LossInfo:
        """With just the results that an agent's `diagnostics` names."""
        if missing := [name for name in diagnostics if name not in self.extra]:
            raise ValueError(f"the agent's diagnostics has {missing[0]!r}, but its loss gives only {list(self.extra)}")
        return LossInfo(self.loss, {name: self.extra[name] for name in diagnostics})


class Agent(Stateful, abc.ABC):
    """Two policies and an update. An agent owns no replay, and never logs.

    Attributes:
        policy: What is evaluated and exported.
        collect_policy: What gathers experience.
        train_sequence_length: T, in the [B,T] experience that `train` takes. An on-policy agent takes others too.
        train_step_counter: Updates made so far.
        diagnostics: The keys of the scalars in `LossInfo.extra`, which are logged.
        on_policy: Whether it learns from the latest steps only, and not from a replay.
        imitates: Whether it learns from the actions alone, and not from what they led to.
        changes: The changes in the world that it has detected, if it looks for any.
    """

    diagnostics: tuple[str, ...] = ()
    on_policy = False
    imitates = False
    changes: ChangeLog | None = None

    def __init__(self, policy: Policy, collect_policy: Policy, train_sequence_length: int) -> None:
        if keras.config.dtype_policy().compute_dtype == "bfloat16":
            bfloat16.keep_sums_apart()
        self.policy, self.collect_policy = policy, collect_policy
        self.train_sequence_length = train_sequence_length
        self.train_step_counter = tf.Variable(0, dtype=tf.int64, trainable=False)
        self.time_step_spec, self.action_spec = policy.time_step_spec, policy.action_spec
        self.collect_data_spec = specs.trajectory_spec(self.time_step_spec, self.action_spec, collect_policy.info_spec)
        refuse_unseen(self)

    @property
    def log_sequence_length(self) -> int:
        """`train_sequence_length`, when the experience is a log's."""
        return self.train_sequence_length

    def initialize(self) -> None:
        """Does nothing, since an agent is ready once made. TF-Agents' programs call it."""

    @abc.abstractmethod
    def train(self, experience: Trajectory) -> LossInfo:
        """Learns from a batch. In a Python loop, tfrl's own agents compile it after ten batches of one shape.

        An off-policy agent also takes `weights` [B] for the windows' losses, and gives each as `extra["errors"]`.
        """
