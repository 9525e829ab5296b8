"""Gymnasium's own Pendulum, drawn as the compiled one is. Evaluation adds a run's own repeat and frame stack."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces, wrappers

from tfrl.environments import PixelPendulum

_draw = tf.function(PixelPendulum().observe, jit_compile=True)


def make() -> gymnasium.Env:
    return wrappers.TransformObservation(
        gymnasium.make("Pendulum-v1"),
        lambda seen: _draw(np.float32([[np.arctan2(seen[1], seen[0]), seen[2]]]))[0].numpy(),
        spaces.Box(0, 255, (40, 40, 1), np.uint8),
    )


gymnasium.register("DrawnPendulum-v0", make)
