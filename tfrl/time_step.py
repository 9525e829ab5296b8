"""Single time steps in NumPy, for a `PyEnvironment` to return. The names are those of TF-Agents' `time_step`."""

from typing import Any

import numpy as np

from tfrl.trajectories import StepType, TimeStep


def restart(observation: Any) -> TimeStep:
    return TimeStep(StepType.FIRST, np.float32(0), np.float32(1), observation)


def transition(observation: Any, reward: Any, discount: Any = 1.0) -> TimeStep:
    return TimeStep(StepType.MID, np.float32(reward), np.float32(discount), observation)


def termination(observation: Any, reward: Any) -> TimeStep:
    return TimeStep(StepType.LAST, np.float32(reward), np.float32(0), observation)


def truncation(observation: Any, reward: Any, discount: Any = 1.0) -> TimeStep:
    return TimeStep(StepType.LAST, np.float32(reward), np.float32(discount), observation)
