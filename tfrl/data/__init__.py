"""Stored experience, and the transitions that agents learn from."""

from tfrl.data.n_step import Transition, to_n_step_transition, to_transitions
from tfrl.data.replay import FixedReplayBuffer, PrioritizedReplayBuffer, ReplayBuffer

__all__ = [
    "FixedReplayBuffer",
    "PrioritizedReplayBuffer",
    "ReplayBuffer",
    "Transition",
    "to_n_step_transition",
    "to_transitions",
]
