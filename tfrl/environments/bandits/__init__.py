"""Worlds in which every step is a whole episode, and whose rewards change over time."""

from tfrl.environments.bandits.base import EnvironmentDynamics, NonStationaryStochasticEnvironment
from tfrl.environments.bandits.bernoulli import PiecewiseBernoulliEnvironment
from tfrl.environments.bandits.classification import ClassificationBanditEnvironment
from tfrl.environments.bandits.linear import (
    DriftingLinearEnvironment,
    PiecewiseStationaryDynamics,
    PiecewiseStochasticEnvironment,
)

__all__ = [
    "ClassificationBanditEnvironment",
    "DriftingLinearEnvironment",
    "EnvironmentDynamics",
    "NonStationaryStochasticEnvironment",
    "PiecewiseBernoulliEnvironment",
    "PiecewiseStationaryDynamics",
    "PiecewiseStochasticEnvironment",
]
