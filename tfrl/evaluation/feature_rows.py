"""A log's features, made as they are read. One-hot text for all its rows at once would not fit in memory."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np


class FeatureRows:
    """Like a float64 array [rows, features]: `encode` of the `stored` rows, each flattened."""

    def __init__(self, stored: Any, encode: Callable[[np.ndarray], Any] = np.asarray) -> None:
        self._stored, self._encode = np.asarray(stored), encode
        self.shape = len(self._stored), math.prod(encode(self._stored[:1]).shape)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._encode(self._stored[rows]), float).reshape(len(rows), self.shape[1])


def feature_rows(features: Any) -> FeatureRows:
    return features if isinstance(features, FeatureRows) else FeatureRows(features)
