"""Agents for decisions whose reward comes at once."""

from tfrl.agents.bandits.base import BanditAgent
from tfrl.agents.bandits.change_point_klucb import ChangePointKLUCBAgent
from tfrl.agents.bandits.change_point_linear import ChangePointLinearAgent
from tfrl.agents.bandits.linear import LinearThompsonSamplingAgent, LinearUCBAgent
from tfrl.agents.bandits.neural_linear import NeuralLinearAgent

__all__ = [
    "BanditAgent",
    "ChangePointKLUCBAgent",
    "ChangePointLinearAgent",
    "LinearThompsonSamplingAgent",
    "LinearUCBAgent",
    "NeuralLinearAgent",
]
