"""Fitted Q evaluation (Le et al., 2019) on fixed random features. Axes: R rows, A actions, K sets, D features.

With a linear Q-function the iteration's fixed point has a closed form (Lagoudakis and Parr, 2003), and so has each
episode's influence on it. That gives an interval with no resampling. Far from the logged policy, the answer also
depends on which features were drawn, so the interval spans those of a few draws.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfrl.data import to_transitions
from tfrl.evaluation.feature_rows import feature_rows
from tfrl.evaluation.intervals import effective_size, interval, verdict
from tfrl.evaluation.random_features import Features
from tfrl.faults import check_fractions
from tfrl.trajectories import StepType, Trajectory

_DRAWS, _RIDGE, _BLOCK = 3, 1e-4, 1 << 13
Estimate = dict[str, float]


def estimate_sequential(log: Trajectory, target: np.ndarray, gamma: float = 0.99) -> dict[str, Any]:
    """`fqe`, a policy's discounted return from the log's first observations, with a 95% interval; and a verdict.

    `logged` is the discounted return that the log's episodes earned. `logged_fqe` is the same fit for the logged
    actions. Like `fqe`, it counts what a truncated episode would have gone on to earn.

    Args:
        log: Whole episodes as arrays [R]. Observations are vectors on about the scale of 1. Discrete actions count
            from 0.
        target: In each row, the policy's chances [R,A] of discrete actions, or its continuous action.
        gamma: The discount factor.
    """
    check_fractions(gamma=gamma)
    size, reward = len(log.reward), log.reward
    target = np.asarray(target).reshape(size, -1)
    steps = _Transitions(log, target.shape[1], gamma)
    first = steps.basis(seed=0)
    draws = [first, *map(steps.basis, range(1, _DRAWS if first.features.random else 1))]
    fits = sorted((steps.fit(basis, target) for basis in draws), key=lambda fit: fit[0]["value"])
    (middle, row_weights), estimates = fits[len(fits) // 2], [estimate for estimate, _ in fits]
    earned = np.where(log.step_type == StepType.LAST, 0, reward) * gamma ** (
        np.arange(size) - steps.first[steps.episode]
    )
    logged, refitted = interval(np.bincount(steps.episode, earned)), steps.fit(first, steps.taken)[0]

    doubts = []
    if (unknown := steps.share_unknown(first, target)) > 0.01:
        doubts.append(f"in {unknown:.0%} of its rows the policy would do something unlike anything that was logged")
    horizon = 1.05 / (1 - gamma) if gamma < 1 else 10 * np.bincount(steps.episode).max()
    if not all(min(reward.min(), 0) * horizon <= x["value"] <= max(reward.max(), 0) * horizon for x in estimates):
        doubts.append("a fit has diverged: no policy could earn what it gives")
    apart = max(logged["low"] - refitted["high"], refitted["low"] - logged["high"])
    if steps.truncated <= 1 and apart > 0.05 * abs(logged["value"]):  # A log may stop within its last episode.
        doubts.append("the fit misses the log's own return: the observation may lack something, such as the time")
    if len(steps.first) < 30:
        doubts.append(f"it has only {len(steps.first)} episodes to judge on")
    return {
        "fqe": middle | {"low": min(x["low"] for x in estimates), "high": max(x["high"] for x in estimates)},
        "logged_fqe": refitted,
        "logged": logged,
        "rows": size,
        "episodes": len(steps.first),
        **verdict(effective_size(row_weights), doubts),
    }


class _Basis(NamedTuple):
    """One draw of features, and the logged rows' sums in it, which no policy changes."""

    features: Features
    grams: np.ndarray  # [K,D,D], with the ridge.
    earned: np.ndarray  # [K,D]


class _Transitions:
    """The rows whose outcome the log shows, in blocks that each took one discrete action, and so need one set."""

    def __init__(self, log: Trajectory, action_width: int, gamma: float) -> None:
        size, begins = len(log.reward), log.step_type == StepType.FIRST
        self.first, self.episode = np.flatnonzero(begins), np.cumsum(begins) - 1
        if len(self.first) < 2:
            raise ValueError(f"an estimate needs at least 2 episodes; got {len(self.first)}")
        self._observation, self._reward = feature_rows(log.observation), log.reward
        marks = log._replace(observation=np.arange(size), action=(), policy_info=(), discount=np.float32(log.discount))
        marks = marks._replace(reward=np.float32(log.reward))
        steps = to_transitions(tf.nest.map_structure(lambda x: tf.constant(np.append(x, x[:1])[None]), marks), 1.0)
        if not (rows := np.flatnonzero(steps.weight)).size:
            raise ValueError("every episode was cut short after one row, so the log never shows what an action led to")
        self.truncated = len(self.first) - np.count_nonzero(steps.discount.numpy()[rows] == 0)
        self._discount, self._after = gamma * steps.discount.numpy().astype(float), steps.next_observation.numpy()

        self._discrete = bool(np.issubdtype(log.action.dtype, np.integer))
        self.taken = (
            np.eye(action_width, dtype=np.float32)[log.action] if self._discrete else log.action.reshape(size, -1)
        )
        sets = log.action[rows] if self._discrete else np.zeros_like(rows)
        self._blocks = [(k, block) for k in np.unique(sets) for block in _split(rows[sets == k])]
        self._rows = np.concatenate([block for _, block in self._blocks])

    def basis(self, seed: int) -> _Basis:
        features = Features(self._observation, self.taken, self._discrete, len(self._rows), seed)
        grams = np.tile(_RIDGE * np.eye(features.size), [features.sets, 1, 1])
        earned = np.zeros(grams.shape[:2])
        for k, block in self._blocks:
            now = features(block, self.taken)[0]
            grams[k] += now.T @ now
            earned[k] += self._reward[block] @ now
        return _Basis(features, grams, earned)

    def fit(self, basis: _Basis, policy: np.ndarray) -> tuple[Estimate, np.ndarray]:
        """The policy's estimate, and each row's weight in it."""
        features, grams, earned = basis
        shape = earned.shape
        system = np.einsum("kde,kj->kdje", grams, np.eye(features.sets), order="C")
        for k, block in self._blocks:
            now = features(block, self.taken)[0]
            for j, some, later, shares in _by_set(*features(self._after[block], policy)):
                system[k, :, j] -= now[some].T @ (later * (shares * self._discount[block][some])[:, None])
        begun = sum(shares.T @ x for x, shares in (features(block, policy) for block in _split(self.first)))
        system = system.reshape(earned.size, -1)
        weights = np.linalg.solve(system, earned.ravel()).reshape(shape)
        reach = np.linalg.solve(system.T, np.ravel(begun)).reshape(shape)

        def weights_and_errors(k: int, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            now, later = features(block, self.taken)[0], features.values(self._after[block], policy, weights)
            return now @ reach[k], self._reward[block] + self._discount[block] * later - now @ weights[k]

        row_weights, errors = np.hstack([weights_and_errors(*each) for each in self._blocks])
        values = np.concatenate([features.values(block, policy, weights) for block in _split(self.first)])
        influences = values + np.bincount(self.episode[self._rows], row_weights * errors, len(values))
        return interval(influences, values.mean()), row_weights

    def share_unknown(self, basis: _Basis, policy: np.ndarray) -> float:
        """Of the rows: those where the policy's action has more leverage than any that was logged."""
        features, inverses = basis.features, np.linalg.inv(basis.grams)

        def leverage(block: np.ndarray, actions: np.ndarray) -> np.ndarray:
            total = np.zeros(len(block))
            for k, some, x, shares in _by_set(*features(block, actions)):
                total[some] += shares**2 * np.sum(x @ inverses[k] * x, axis=1)
            return total

        tried, wanted = (np.concatenate([leverage(b, p) for _, b in self._blocks]) for p in (self.taken, policy))
        return float(np.mean(wanted > tried.max() + 1e-9))


def _by_set(x: np.ndarray, shares: np.ndarray) -> Iterator[tuple[Any, np.ndarray, np.ndarray, np.ndarray]]:
    """Each set that is used, the rows that use it, and their features and shares. A greedy policy's rows use one."""
    for k in np.flatnonzero(shares.any(axis=0)):
        some = np.flatnonzero(shares[:, k])
        yield k, some, x[some], shares[some, k]


def _split(index: np.ndarray) -> list[np.ndarray]:
    return np.array_split(index, 1 + len(index) // _BLOCK)
