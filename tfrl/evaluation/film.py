"""An episode as an animated GIF."""

from pathlib import Path

import numpy as np
from PIL import Image

from tfrl.environments import Environment
from tfrl.files import MARK, refuse_foreign, written_whole
from tfrl.policies import Policy

_MOST_FRAMES = 1000


def record_gif(policy: Policy, environment: Environment, path: str | Path, seed: int = 0) -> None:
    """Films one episode, up to its first 1,000 steps, on a clone of `environment`."""
    if (path := Path(path).expanduser()).suffix.lower() != ".gif":
        raise ValueError(f"a GIF's name must end in .gif; got {path}")
    refuse_foreign(path)
    environment = environment.clone(1)
    step, frames = environment.reset(seed), []
    while True:
        frames.append(
            Image.fromarray(np.squeeze(environment.render())).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
        )
        if step.is_last()[0] or len(frames) == _MOST_FRAMES:
            break
        step = environment.step(policy.action(step).action)
    environment.close()
    with written_whole(path) as file:
        pause = 30 if len(frames) > 50 else 250  # Milliseconds. A short episode would be over in a blink.
        frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=pause, loop=0, comment=MARK)
