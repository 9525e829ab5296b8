"""Batched environments: compiled ones, and a bridge to Gymnasium."""

from tfrl.environments import bandits
from tfrl.environments.base import Environment
from tfrl.environments.classic_control import Acrobot, CartPole, MountainCar, Pendulum
from tfrl.environments.compiled import CompiledEnvironment
from tfrl.environments.gymnasium_bridge import GymnasiumEnvironment

__all__ = [
    "Acrobot",
    "CartPole",
    "CompiledEnvironment",
    "Environment",
    "GymnasiumEnvironment",
    "MountainCar",
    "Pendulum",
    "bandits",
]
