"""Fitted Q evaluation (Le et al., 2019) on fixed random features. Axes: R rows, A actions, D features.

With a linear Q-function the iteration's fixed point has a closed form (Lagoudakis and Parr, 2003), and so has each
episode's influence on it. That gives an interval with no refitting.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.data import to_transitions
from tfrl.evaluation.intervals import effective_size, interval, verdict
from tfrl.faults import check_fractions
from tfrl.trajectories import StepType, Trajectory

_MOST_WEIGHTS, _MOST_RANDOM, _ROWS_A_WEIGHT, _BLOCK = 4096, 256, 50, 1 << 13
Features = Callable[[np.ndarray, np.ndarray], np.ndarray]


def estimate_sequential(log: Trajectory, target: np.ndarray, gamma: float = 0.99) -> dict[str, Any]:
    """`fqe`, a policy's discounted return from the log's first observations, with a 95% interval; and a verdict.

    `logged` is the discounted return that the log's episodes earned. `logged_fqe` is the same fit for the logged
    actions. Like `fqe`, it counts what a truncated episode would have gone on to earn.

    Args:
        log: Whole episodes as arrays [R]. Observations are vectors on about the scale of 1. So are continuous actions,
            and discrete ones count from 0.
        target: In each row, the policy's chances [R,A] of discrete actions, or its continuous action.
        gamma: The discount factor.
    """
    check_fractions(gamma=gamma)
    size, first = len(log.reward), np.flatnonzero(log.step_type == StepType.FIRST)
    if len(first) < 2:
        raise ValueError(f"an estimate needs at least 2 episodes; got {len(first)}")
    episode = np.cumsum(log.step_type == StepType.FIRST) - 1
    marks = log._replace(observation=np.arange(size), action=(), policy_info=(), discount=np.float32(log.discount))
    steps = to_transitions(
        tf.nest.map_structure(
            lambda x: tf.constant(np.append(x, x[:1])[None]), marks._replace(reward=np.float32(log.reward))
        ),
        1.0,
    )
    if not (rows := np.flatnonzero(steps.weight)).size:
        raise ValueError("every episode was cut short after one row, so the log never shows what an action led to")
    discount, after, reward = gamma * steps.discount.numpy().astype(float), steps.next_observation.numpy(), log.reward

    discrete, target = np.issubdtype(log.action.dtype, np.integer), np.asarray(target).reshape(size, -1)
    taken = np.eye(target.shape[1], dtype=np.float32)[log.action] if discrete else log.action.reshape(size, -1)
    features = _features(log.observation.reshape(size, -1), target.shape[1], discrete, len(rows))
    blocks = np.array_split(rows, 1 + len(rows) // _BLOCK)
    gram: Any = sum((x := features(block, taken)).T @ x for block in blocks)
    ridge = 1e-4 * np.eye(len(gram))

    def fitted(policy: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        def ahead(block: np.ndarray) -> np.ndarray:
            return discount[block, None] * features(after[block], policy)

        system = gram + ridge - sum(features(block, taken).T @ ahead(block) for block in blocks)
        weights = np.linalg.solve(system, sum(reward[block] @ features(block, taken) for block in blocks))
        starts = np.array_split(first, 1 + len(first) // _BLOCK)
        values = np.concatenate([features(block, policy) @ weights for block in starts])
        reach = np.linalg.solve(system.T, sum(features(block, policy).sum(axis=0) for block in starts))
        both = np.concatenate([features(block, taken) @ np.stack([reach, weights], axis=1) for block in blocks])
        errors = reward[rows] + np.concatenate([ahead(block) @ weights for block in blocks]) - both[:, 1]
        return interval(values + np.bincount(episode[rows], both[:, 0] * errors, len(first)), values.mean()), both[:, 0]

    (value, row_weights), doubts = fitted(target), []
    inverse = np.linalg.inv(gram + ridge)
    tried, wanted = (
        np.concatenate([np.sum((x := features(b, p)) @ inverse * x, axis=1) for b in blocks]) for p in (taken, target)
    )
    if (unknown := np.mean(wanted > tried.max() + 1e-9)) > 0.01:
        doubts.append(f"in {unknown:.0%} of its rows the policy would do something unlike anything that was logged")
    horizon = 1 / max(1 - gamma, 1e-9)
    if not min(reward.min(), 0) * horizon * 1.05 <= value["value"] <= max(reward.max(), 0) * horizon * 1.05:
        doubts.append("the fit has diverged: no policy could earn that")
    if len(first) < 30:
        doubts.append(f"it has only {len(first)} episodes to judge on")
    earned = np.where(log.step_type == StepType.LAST, 0, reward) * gamma ** (np.arange(size) - first[episode])
    return {
        "fqe": value,
        "logged_fqe": fitted(taken)[0],
        "logged": interval(np.bincount(episode, earned)),
        "rows": size,
        "episodes": len(first),
        **verdict(effective_size(row_weights), doubts),
    }


def _features(observation: np.ndarray, action_width: int, discrete: bool, rows: int) -> Features:
    """The inputs, a 1, and as many random ReLU units as the rows can pay for. Each discrete action has its own set."""
    sets, width = (action_width, observation.shape[1]) if discrete else (1, observation.shape[1] + action_width)
    if sets * (width + 1) > _MOST_WEIGHTS:
        raise ValueError(f"{sets} actions and {width} features are too many for fitted Q evaluation")
    units = np.clip(min(_MOST_WEIGHTS, rows // _ROWS_A_WEIGHT) // sets - width - 1, 0, _MOST_RANDOM)
    mixing = np.random.default_rng(0).normal(size=(width + 1, units)) / np.sqrt(width + 1)

    def features(index: np.ndarray, actions: np.ndarray) -> np.ndarray:
        x = np.column_stack([observation[index], *([] if discrete else [actions[index]]), np.ones(len(index))])
        x = np.column_stack([x, np.maximum(x @ mixing, 0)])
        return (actions[index][:, :, None] * x[:, None]).reshape(len(index), -1) if discrete else x

    return features
