"""A Gymnasium environment with a dict of observations and 18 actions, for tfrl and its peers."""

import gymnasium
import numpy as np

SIZES = {"joints": 23, "goal": 7}


class Noise(gymnasium.Env):
    observation_space = gymnasium.spaces.Dict({key: gymnasium.spaces.Box(0, 1, (n,)) for key, n in SIZES.items()})
    action_space = gymnasium.spaces.Discrete(18)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, action: int) -> tuple:
        return self._observe(), action / 18, self.np_random.random() < 0.01, False, {}

    def _observe(self) -> dict[str, np.ndarray]:
        return {key: self.np_random.random(n, np.float32) for key, n in SIZES.items()}
