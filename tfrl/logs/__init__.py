"""Logs of past decisions: reading them, and the translation between their columns and an agent's tensors."""

from tfrl.logs.log import Log
from tfrl.logs.schema import Schema

__all__ = ["Log", "Schema"]
