"""Fixed features for a linear Q-function. Axes: R rows, K sets of weights, D features."""

import numpy as np

from tfrl.evaluation.feature_rows import FeatureRows

_MOST_WEIGHTS, _MOST_UNITS, _ROWS_A_WEIGHT = 4096, 256, 50
_FINEST = 0.05  # Of a continuous action's deviation. The log's choices are not told apart more closely.


class Features:
    """The inputs, a 1, and as many random ReLU units as `rows` can pay for. Each discrete action has its own weights.

    A continuous action counts by how far it is from the log's usual one in that observation, as that is all that the
    log can show the effect of. Its square is a feature too, and it has as much say in a unit as the whole observation.

    Args:
        observation: [R, width], on about the scale of 1.
        taken: One-hot discrete actions, or continuous ones on any scale.
    """

    def __init__(self, observation: FeatureRows, taken: np.ndarray, discrete: bool, rows: int, seed: int) -> None:
        self._observation, self._discrete = observation, discrete
        self.sets: int = taken.shape[1] if discrete else 1
        elements = 0 if discrete else taken.shape[1]
        width = observation.shape[1] + 1
        if self.sets * (fixed := width + 2 * elements) > _MOST_WEIGHTS:
            raise ValueError(f"{self.sets} actions and {fixed - 1} features are too many for fitted Q evaluation")
        units = int(np.clip(min(_MOST_WEIGHTS, rows // _ROWS_A_WEIGHT) // self.sets - fixed, 0, _MOST_UNITS))
        sizes = np.repeat([width, elements], [width, elements])
        self._mixing = np.random.default_rng(seed).normal(size=(width + elements, units)) / np.sqrt(sizes)[:, None]
        self.size, self.random = fixed + units, units > 0
        if not discrete:
            sample = np.random.default_rng(0).choice(len(taken), min(len(taken), 50_000), replace=False)
            seen, actions = self._seen(sample), taken[sample].astype(float)
            self._usual = np.linalg.lstsq(seen, actions)[0]
            spread = np.maximum(np.std(actions - seen @ self._usual, axis=0), _FINEST * actions.std(axis=0))
            self._spread = np.where(spread > 1e-7 * np.abs(actions).max(axis=0), spread, 1)

    def __call__(self, index: np.ndarray, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For those rows of the observations and of `policy`: the features [R,D], and each set's share [R,K]."""
        inputs = plain = self._seen(index)
        if not self._discrete:
            unusual = (policy[index] - inputs @ self._usual) / self._spread
            inputs = np.column_stack([inputs, unusual])
            plain = np.column_stack([inputs, unusual**2])
        x = np.empty((len(index), self.size))
        x[:, : plain.shape[1]], units = plain, x[:, plain.shape[1] :]
        np.maximum(np.matmul(inputs, self._mixing, out=units), 0, out=units)
        return x, policy[index] if self._discrete else np.ones([len(index), 1])

    def values(self, index: np.ndarray, policy: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """[R], with weights [K,D]."""
        x, shares = self(index, policy)
        return np.sum(x @ weights.T * shares, axis=1)

    def _seen(self, index: np.ndarray) -> np.ndarray:
        return np.column_stack([self._observation[index], np.ones(len(index))])
