"""Measures of how good a policy is."""

from tfrl.evaluation.rollouts import Rollouts

__all__ = ["Rollouts"]
