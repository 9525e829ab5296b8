"""Gymnasium's own Pendulum, seen as `drq_pendulum_pixels` sees the compiled one."""

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces, wrappers

from tfrl.environments import PixelPendulum

_draw = tf.function(PixelPendulum().observe, jit_compile=True)


def make() -> gymnasium.Env:
    env = wrappers.TransformObservation(
        wrappers.RepeatAction(gymnasium.make("Pendulum-v1"), 2),
        lambda seen: _draw(np.float32([[np.arctan2(seen[1], seen[0]), seen[2]]]))[0, ..., 0].numpy(),
        spaces.Box(0, 255, (40, 40), np.uint8),
    )
    return wrappers.TransformObservation(
        wrappers.FrameStackObservation(env, 2),
        lambda frames: np.moveaxis(frames, 0, -1),
        spaces.Box(0, 255, (40, 40, 2), np.uint8),
    )


gymnasium.register("DrawnPendulum-v0", make)
