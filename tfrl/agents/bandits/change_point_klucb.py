"""kl-UCB that restarts an arm when a likelihood ratio test finds that its mean has changed.

The method is GLR-klUCB (Besson and Kaufmann, 2019), with three changes. The test tries splits on a
geometric grid, so its cost does not grow with time. An arm keeps the rewards that came after its change. And the
exploration term is kl-UCB+'s ln(t/n), which is smaller than ln t.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.agents.bandits.base import BanditAgent
from tfrl.changes import ChangeLog
from tfrl.faults import check, check_fractions, check_sizes
from tfrl.policies.bandit import IndexPolicy
from tfrl.trajectories import TimeStep

# Marks are snapshots of an arm's totals. Eight stand 1 update apart, eight stand 2 apart, and so on.
_SPACING, _PLACE = (grid.ravel() for grid in np.meshgrid(2 ** np.arange(24), np.arange(8)))
_BISECTIONS = 20


class ChangePointKLUCBAgent(BanditAgent[IndexPolicy]):
    """For rewards from 0 to 1 and no context. The observation matters only if it holds a mask.

    Args:
        time_step_spec: The environment's.
        action_spec: The environment's: one bounded integer.
        delta: The test's level: a smaller one gives fewer false alarms, and notices changes later.
        exploration_floor: The share of choices made uniformly. It is how an arm that has improved gets noticed.
        seed: Fixes the draws.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        *,
        delta: float = 0.01,
        exploration_floor: float = 0.01,
        seed: int = 0,
    ) -> None:
        check_sizes(delta=delta)
        check_fractions(delta=delta)
        super().__init__(IndexPolicy(time_step_spec, action_spec, exploration_floor, seed))
        if self.policy.contexts.per_arm:
            raise ValueError("ChangePointKLUCBAgent uses no features, so it cannot tell arms apart by per_arm")
        self._delta, arms = delta, self.policy.contexts.n_arms
        # Each holds plays, rewards, and all arms' decisions: up to now, up to the arm's last change, up to each mark.
        self._totals, self._start, self._marks = (
            tf.Variable(tf.zeros([3, arms, width], tf.float64), trainable=False) for width in (1, 1, len(_SPACING))
        )
        self._updates = tf.Variable(tf.zeros([arms, 1], tf.int64), trainable=False)
        self.changes: ChangeLog = ChangeLog()

    def _check(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        return check((reward >= 0) & (reward <= 1), "a reward is outside 0 to 1")

    def _learn(self, observation: Any, arm: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        predicted = tf.cast(tf.gather(self.policy.means, arm), tf.float64)
        played = tf.one_hot(arm, self.policy.contexts.n_arms, dtype=tf.float64)
        new = tf.reduce_sum(tf.stack([played, played * reward[:, None], tf.ones_like(played)]), axis=1)[..., None]
        totals = self._totals.assign_add(new)
        updates = self._updates.assign_add(tf.cast(new[0] > 0, tf.int64))
        due = (new[0] > 0) & (updates % _SPACING == 0) & (updates // _SPACING % 8 == _PLACE)
        self._marks.assign(tf.where(due, totals, self._marks))
        self._test(totals)

        plays, rewards, decisions = tf.unstack((totals - self._start)[..., 0])
        mean = tf.math.divide_no_nan(rewards, plays)
        index = _upper_bound(
            mean, tf.math.divide_no_nan(tf.math.log(tf.maximum(decisions / tf.maximum(plays, 1), 1)), plays)
        )
        self.policy.means.assign(tf.cast(mean, tf.float32))
        self.policy.indices.assign(tf.cast(tf.where(plays > 0, index, 2), tf.float32))
        return predicted

    def _test(self, totals: tf.Tensor) -> None:
        """Restarts each arm from the mark that splits its rewards into two most unlike parts, if they differ enough."""
        whole, before, after = totals - self._start, self._marks - self._start, totals - self._marks
        mean = tf.math.divide_no_nan(whole[1], whole[0])
        ratio = sum(part[0] * _kl(tf.math.divide_no_nan(part[1], part[0]), mean) for part in (before, after))
        ratio = tf.where(before[0] > 0, ratio, 0)
        changed = tf.reduce_max(ratio, axis=1) > tf.math.log(tf.maximum(whole[0, :, 0], 1) / self._delta)

        def restart() -> None:
            best = tf.one_hot(tf.argmax(ratio, axis=1), len(_SPACING), dtype=tf.float64)
            split = tf.reduce_sum(best * self._marks, axis=2, keepdims=True)
            self._start.assign(tf.where(changed[:, None], split, self._start))
            self.changes.record(tf.reduce_max(tf.where(changed, split[2, :, 0], 0)), totals[2, 0, 0], changed)

        tf.cond(tf.reduce_any(changed), restart, lambda: None)


def _kl(p: tf.Tensor, q: tf.Tensor) -> tf.Tensor:
    """The divergence between two Bernoulli means."""
    p, q = (tf.clip_by_value(x, 1e-12, 1 - 1e-12) for x in (p, q))
    return p * tf.math.log(p / q) + (1 - p) * tf.math.log((1 - p) / (1 - q))


def _upper_bound(mean: tf.Tensor, budget: tf.Tensor) -> tf.Tensor:
    """The largest q with kl(mean, q) ≤ budget, by bisection."""

    def halve(low: tf.Tensor, width: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.where(_kl(mean, low + width) <= budget, low + width, low), width / 2

    return tf.while_loop(lambda *_: True, halve, (mean, (1 - mean) / 2), maximum_iterations=_BISECTIONS)[0]
