"""Learning algorithms, one file each."""

from tfrl.agents import bandits
from tfrl.agents.base import Agent, LossInfo
from tfrl.agents.dqn import DqnAgent

__all__ = ["Agent", "DqnAgent", "LossInfo", "bandits"]
