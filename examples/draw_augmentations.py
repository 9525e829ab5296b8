"""Draws a picture of what each augmentation does to one sample: the original, above three random draws."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tfrl import augmentation as aug

row, column = np.indices((48, 48))
image = np.stack([60 + 3 * row, 200 - 3 * column, np.full_like(row, 150)], axis=-1).astype(np.uint8)
image[10:38, 14:19] = image[10:15, 14:34] = image[22:26, 14:28] = 250, 240, 40  # An F, which no flip leaves alone.
vector = 1 + np.sin(np.arange(12, dtype=np.float32) / 2) / 2

# Some are stronger than their defaults, so that three draws show the effect.
layers = [
    aug.RandomShift(seed=0),
    aug.Cutout(probability=1.0, seed=0),
    aug.HorizontalFlip(probability=0.5, seed=0),
    aug.VerticalFlip(probability=0.5, seed=2),
    aug.RandomRotation(degree=20, seed=0),
    aug.Intensity(scale=0.2, seed=0),
    aug.ColorJitter(seed=0),
    aug.SingleAmplitudeScaling(seed=0),
    aug.MultipleAmplitudeScaling(seed=0),
]
figure = Figure(figsize=(10, 4.4), layout="constrained")
for layer, panels in zip(layers, figure.subplots(4, len(layers)).T, strict=True):
    sample = image if layer.RANK == 4 else vector
    for panel, view in zip(panels, [sample, *layer.transform(np.stack([sample] * 3))], strict=True):
        if layer.RANK == 4:
            panel.imshow(view)
        else:
            panel.bar(range(len(view)), view)
            panel.set_ylim(0, 1.9)
        panel.set_axis_off()
    panels[0].set_title(layer.get_type().replace("_", "\n"), fontsize="small")
Path("runs").mkdir(exist_ok=True)
figure.savefig("runs/augmentations.png")
print("runs/augmentations.png")
