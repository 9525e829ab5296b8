"""A policy's mean reward, from another policy's decisions (Dudík et al., 2011). Axes: R rows, A actions, D features."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.evaluation.intervals import effective_size, interval, verdict
from tfrl.ops import ridge

_FOLDS, _BLOCK = 5, 1 << 16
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
        blind = features is None or not 0 < target.shape[1] * features.shape[1] ** 2 <= _MOST_SUMS
        direct, expected, predicted = _modelled(np.empty((len(rows), 0)) if blind else features, action, reward, target)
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


def _modelled(features: Any, action: np.ndarray, reward: np.ndarray, target: np.ndarray) -> tuple[Any, ...]:
    """The direct estimate; and from the folds that each row is not in, the policy's reward and the logged action's."""
    count, arms = target.shape
    width, centre = features.shape[1] + 1, reward.mean()
    fold, spans = (
        np.random.default_rng(0).permutation(count) % _FOLDS,
        [slice(i, i + _BLOCK) for i in range(0, count, _BLOCK)],
    )

    def inputs(span: slice) -> np.ndarray:
        return np.pad(np.asarray(features[span], float), [(0, 0), (0, 1)], constant_values=1)

    sums = ridge.Sums(*(tf.zeros([_FOLDS * arms, *spec.shape], spec.dtype) for spec in ridge.sums_spec(width)))
    for span in spans:
        rows = inputs(span), reward[span] - centre, (fold[span] * arms + action[span]).astype(np.int32)
        sums = ridge.add_rows(sums, *map(tf.constant, rows))
    by_fold = [part.numpy().reshape(_FOLDS, arms, *part.shape[1:]) for part in sums]
    models = (np.concatenate([x.sum(axis=0) - x, x.sum(axis=0)[None]]).reshape(-1, *x.shape[2:]) for x in by_fold)
    fit = ridge.solve(ridge.Sums(*map(tf.constant, models)), 1.0)  # Each fold left out in turn, and then none.
    weights, root = fit.weights.numpy().reshape(_FOLDS + 1, arms, width), fit.root.numpy()[-arms:]
    # How far each logged reward moves the direct estimate, through the model's weights.
    leverage = np.einsum(
        "aed,aef,af->ad", root, root, sum(target[span].T @ inputs(span) for span in spans), optimize=True
    )
    direct, pull, expected, predicted = np.empty((4, count))
    for span in spans:
        x, taken, own = inputs(span), action[span], np.arange(len(action[span]))
        every = centre + x @ weights.transpose(0, 2, 1)  # [folds + 1, R, A]
        apart = every[fold[span], own]
        expected[span], predicted[span] = np.sum(target[span] * apart, axis=1), apart[own, taken]
        direct[span] = np.sum(target[span] * every[-1], axis=1)
        pull[span] = np.sum(leverage[taken] * x, axis=1) * (reward[span] - predicted[span])
    return interval(direct + pull, direct.mean()), expected, predicted
