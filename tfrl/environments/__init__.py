"""Batched environments: compiled ones, and a bridge to Gymnasium."""

from tfrl.environments import bandits
from tfrl.environments.atari import Atari
from tfrl.environments.base import Environment
from tfrl.environments.classic_control import Acrobot, CartPole, MountainCar, Pendulum, PixelPendulum
from tfrl.environments.compiled import CompiledEnvironment
from tfrl.environments.gymnasium_bridge import GymnasiumEnvironment
from tfrl.environments.wrappers import ActionRepeat, FrameStack

__all__ = [
    "Acrobot",
    "ActionRepeat",
    "Atari",
    "CartPole",
    "CompiledEnvironment",
    "Environment",
    "FrameStack",
    "GymnasiumEnvironment",
    "MountainCar",
    "Pendulum",
    "PixelPendulum",
    "bandits",
]
