"""Learning algorithms, one file each."""

from tfrl.agents import bandits
from tfrl.agents.base import Agent, LossInfo
from tfrl.agents.cloning import BehavioralCloningAgent
from tfrl.agents.dqn import DqnAgent
from tfrl.agents.ppo import PPOAgent
from tfrl.agents.sac import SacAgent
from tfrl.agents.simple_ac import SimpleAC
from tfrl.agents.simple_q import SimpleQ

__all__ = [
    "Agent",
    "BehavioralCloningAgent",
    "DqnAgent",
    "LossInfo",
    "PPOAgent",
    "SacAgent",
    "SimpleAC",
    "SimpleQ",
    "bandits",
]
