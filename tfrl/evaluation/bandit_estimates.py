"""A policy's mean reward, from another policy's decisions (Dudík et al., 2011). Axes: R rows, A actions, D features."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrl.evaluation.feature_rows import FeatureRows, feature_rows
from tfrl.evaluation.intervals import effective_size, interval, verdict
from tfrl.ops.ridge import regularised

_FOLDS = 5
_AT_ONCE = 1 << 21  # Rows times features or actions.
_MOST_SUMS = 1 << 25  # Actions times features squared.


def estimate_bandit(
    action: Any, reward: Any, propensity: Any, target: Any, features: Any = None, predictions: Any = None
) -> dict[str, Any]:
    """`ips`, `snips`, `direct`, `doubly_robust` and the log's own mean, each with a 95% interval; and a verdict.

    Args:
        action: [R], counted from 0.
        reward: [R].
        propensity: [R], the chance that each logged action had.
        target: [R,A] or [A], the chances under the policy to judge.
        features: [R,D], on about the scale of 1, for a reward model: a ridge regression for each action. Without
            them, or with too many, there is no `direct`.
        predictions: [R,A], a reward model's, in place of that one. It must not have learned from these rows.
    """
    action, reward, propensity = np.asarray(action, np.int32), np.asarray(reward, float), np.asarray(propensity, float)
    if not (action.shape == reward.shape == propensity.shape == (action.size,) and action.size > 1):
        raise ValueError("action, reward and propensity must be vectors of one length, with at least 2 rows")
    rows, target = np.arange(len(action)), np.broadcast_to(target, (len(action), np.shape(target)[-1]))
    for bad, cause in (
        (~((propensity > 0) & (propensity <= 1 + 1e-6)), "the propensity is not above 0 and at most 1"),
        (~np.isfinite(reward), "the reward is NaN or infinite"),
        ((action < 0) | (action >= target.shape[1]), f"the action is not from 0 to {target.shape[1] - 1}"),
        (~np.isclose(target.sum(axis=1), 1, atol=1e-3), "the target's chances do not add up to 1"),
    ):
        if bad.any():
            raise ValueError(f"row {bad.argmax() + 1}: {cause}")

    weight = target[rows, action] / propensity
    if predictions is None:
        none = FeatureRows(np.empty((len(rows), 0)))
        features = none if features is None else feature_rows(features)
        blind = not 0 < target.shape[1] * features.shape[1] ** 2 <= _MOST_SUMS
        direct, expected, predicted = _modelled(none if blind else features, action, reward, target)
        direct = None if blind else direct  # Each action's plain mean has all the logging policy's bias.
    else:
        predictions = np.broadcast_to(predictions, target.shape)
        expected, predicted = np.einsum("ra,ra->r", target, predictions), predictions[rows, action]
        direct = interval(expected)
    mean_weight = max(weight.mean(), 1e-300)
    normalised = np.mean(weight * reward) / mean_weight
    return {
        "ips": interval(weight * reward),
        "snips": interval(weight * (reward - normalised) / mean_weight, normalised),
        **({"direct": direct} if direct else {}),
        "doubly_robust": interval(expected + weight * (reward - predicted)),
        "logged": interval(reward),
        "rows": len(rows),
        **verdict(effective_size(weight), _doubts(action, reward, weight, target)),
    }


def _doubts(action: np.ndarray, reward: np.ndarray, weight: np.ndarray, target: np.ndarray) -> list[str]:
    doubts, usual = [], np.median(reward)
    if (untried := target.mean(axis=0)[np.bincount(action, minlength=target.shape[1]) == 0].sum()) > 0.01:
        doubts.append(f"{untried:.0%} of the policy's choices are actions that the log never tried")
    elif abs(weight.mean() - 1) > max(0.05, 4 * weight.std() / len(weight) ** 0.5):
        doubts.append(
            f"the importance weights average {weight.mean():.2f}, not 1: the logging policy ruled out actions "
            "that this one takes, or the propensities are wrong"
        )
    if (telling := effective_size(weight * np.abs(reward - usual))) < 10:
        doubts.append(f"the answer rests on about {telling:.0f} rewards that differ from {usual:g}")
    return doubts


def _modelled(features: FeatureRows, action: np.ndarray, reward: np.ndarray, target: np.ndarray) -> tuple[Any, ...]:
    """The direct estimate; and from the folds that each row is not in, the policy's reward and the logged action's."""
    (count, arms), width, centre = target.shape, features.shape[1] + 1, reward.mean()
    fold = np.random.default_rng(0).permutation(count) % _FOLDS

    def blocks(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of those rows at a time, and their features with a 1."""
        size = 1 + _AT_ONCE // max(width, arms)
        for some in np.split(rows, range(size, len(rows), size)):
            yield some, np.column_stack([features[some], np.ones(len(some))])

    wanted: Any = sum(target[some].T @ x for some, x in blocks(np.arange(count)))  # [A,D]
    # The weights with each fold left out in turn, and then none. And how far a reward moves the direct estimate.
    weights, leverage = np.empty((_FOLDS + 1, arms, width)), np.empty((arms, width))
    for arm, rows in enumerate(np.split(np.argsort(action), np.cumsum(np.bincount(action, minlength=arms))[:-1])):
        grams, moments = np.zeros((_FOLDS + 1, width, width)), np.zeros((_FOLDS + 1, width))
        for some, x in blocks(rows):
            for k in range(_FOLDS):
                part = x[held := fold[some] == k]
                grams[k] += part.T @ part
                moments[k] += (reward[some][held] - centre) @ part
        grams, moments = regularised(grams.sum(axis=0) - grams, 1.0), moments.sum(axis=0) - moments
        weights[:, arm] = np.linalg.solve(grams, moments[..., None])[..., 0]
        leverage[arm] = np.linalg.solve(grams[-1], wanted[arm])

    direct, pull, expected, predicted = np.empty((4, count))
    for k in range(_FOLDS):
        for some, x in blocks(np.flatnonzero(fold == k)):
            apart, whole, chances = centre + x @ weights[k].T, centre + x @ weights[-1].T, target[some]
            expected[some], direct[some] = np.vecdot(chances, apart), np.vecdot(chances, whole)
            predicted[some] = apart[range(len(some)), action[some]]
            pull[some] = np.vecdot(leverage[action[some]], x) * (reward[some] - predicted[some])
    return interval(direct + pull, direct.mean()), expected, predicted
