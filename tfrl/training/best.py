"""The best policy that evaluation has seen, for runs that export it in place of the latest."""

import contextlib
import math
from collections.abc import Iterator

import tensorflow as tf

from tfrl.agents import Agent
from tfrl.state import Stateful


class BestPolicy(Stateful):
    """A copy of the policy's variables, and of the update count that they date from."""

    def __init__(self, agent: Agent) -> None:
        # A function, or a checkpoint might name the agent's variables by their path through this object.
        self._live = lambda: [agent.train_step_counter, *agent.policy.variables.values()]
        self._copies = [tf.Variable(variable, trainable=False) for variable in self._live()]
        self._score = tf.Variable(-math.inf, dtype=tf.float64, trainable=False)

    def yields_to(self, score: float) -> bool:
        """Of equal scores, the later policy has learned from more."""
        return bool(score >= self._score.numpy())

    def consider(self, score: float) -> None:
        if self.yields_to(score):
            self._score.assign(score)
            for copy, variable in zip(self._copies, self._live(), strict=True):
                copy.assign(variable)

    @contextlib.contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Inside, the agent's policy is the best one; or still the latest, if none was evaluated."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        if self._score.numpy() > -math.inf:
            for copy, variable in zip(self._copies, self._live(), strict=True):
                held = variable.numpy()
                variable.assign(copy)
                copy.assign(held)
