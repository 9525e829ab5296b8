"""What every off-policy estimate comes with."""

from typing import Any

import numpy as np

FEWEST_EFFECTIVE = 100


def interval(influences: np.ndarray, value: Any = None) -> dict[str, float]:
    """A value and its 95% interval, from each independent unit's share in it. The default value is their mean."""
    from scipy import stats

    value = influences.mean() if value is None else value
    reach = stats.t.ppf(0.975, len(influences) - 1) * stats.sem(influences)
    return {"value": float(value), "low": float(value - reach), "high": float(value + reach)}


def effective_size(weights: np.ndarray) -> float:
    """Kish's: how many equally weighted rows would be as precise."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def verdict(size: float, doubts: list[str]) -> dict[str, Any]:
    if size < FEWEST_EFFECTIVE:
        doubts = [f"its effective sample size for this policy is only {size:.0f}", *doubts]
    return {"effective_sample_size": size, "supported": not doubts, "doubts": doubts}
