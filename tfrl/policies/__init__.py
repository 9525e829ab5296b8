"""Rules that turn time steps into actions."""

from tfrl.policies.base import Policy
from tfrl.policies.greedy import EpsilonGreedyPolicy, GreedyPolicy
from tfrl.policies.uniform import RandomPolicy

__all__ = ["EpsilonGreedyPolicy", "GreedyPolicy", "Policy", "RandomPolicy"]
