"""Reinforcement learning on TensorFlow and Keras 3, as one compiled loop."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfrl.evaluation.film import record_gif
    from tfrl.functions import function
    from tfrl.logs import Log
    from tfrl.training.checkpoint_file import restore_state, save_state
    from tfrl.training.distribution import train_replicas
    from tfrl.training.estimate import estimate
    from tfrl.training.export import PolicySaver, export_policy
    from tfrl.training.feeds import ReplayFeed, RolloutFeed
    from tfrl.training.litert import export_litert
    from tfrl.training.loading import load_policy
    from tfrl.training.log_feed import LogFeed
    from tfrl.training.threads import use_threads
    from tfrl.training.trainer import Trainer
    from tfrl.trajectories import PolicyStep, StepType, TimeStep, Trajectory

__all__ = [
    "Log",
    "LogFeed",
    "PolicySaver",
    "PolicyStep",
    "ReplayFeed",
    "RolloutFeed",
    "StepType",
    "TimeStep",
    "Trainer",
    "Trajectory",
    "estimate",
    "export_litert",
    "export_policy",
    "function",
    "load_policy",
    "record_gif",
    "restore_state",
    "save_state",
    "train_replicas",
    "use_threads",
]

_HOMES = {
    "Log": "logs",
    "LogFeed": "training.log_feed",
    "estimate": "training.estimate",
    "ReplayFeed": "training.feeds",
    "RolloutFeed": "training.feeds",
    "PolicySaver": "training.export",
    "export_litert": "training.litert",
    "function": "functions",
    "load_policy": "training.loading",
    "record_gif": "evaluation.film",
    "train_replicas": "training.distribution",
    "Trainer": "training.trainer",
    "export_policy": "training.export",
    "restore_state": "training.checkpoint_file",
    "save_state": "training.checkpoint_file",
    "use_threads": "training.threads",
}


def __getattr__(name: str) -> Any:
    """Imports names and subpackages on first use, so that `tfrl --help` does not wait for TensorFlow."""
    if name in __all__:
        return getattr(importlib.import_module(f"tfrl.{_HOMES.get(name, 'trajectories')}"), name)
    try:
        return importlib.import_module(f"tfrl.{name}")
    except ModuleNotFoundError as error:
        if error.name != f"tfrl.{name}":
            raise
        raise AttributeError(f"module 'tfrl' has no attribute {name!r}") from None
