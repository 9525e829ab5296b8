"""Batched environments: compiled ones, and bridges to those in Python."""

from tfrl.environments import bandits
from tfrl.environments.atari import Atari
from tfrl.environments.base import Environment
from tfrl.environments.checker import check_environment
from tfrl.environments.classic_control import Acrobot, CartPole, MountainCar, Pendulum, PixelPendulum
from tfrl.environments.compiled import CompiledEnvironment
from tfrl.environments.gymnasium_bridge import GymnasiumEnvironment
from tfrl.environments.py_environment import BanditPyEnvironment, PyEnvironment, TFPyEnvironment
from tfrl.environments.wrappers import ActionRepeat, FrameStack

__all__ = [
    "Acrobot",
    "ActionRepeat",
    "Atari",
    "BanditPyEnvironment",
    "CartPole",
    "CompiledEnvironment",
    "Environment",
    "FrameStack",
    "GymnasiumEnvironment",
    "MountainCar",
    "Pendulum",
    "PixelPendulum",
    "PyEnvironment",
    "TFPyEnvironment",
    "bandits",
    "check_environment",
]
