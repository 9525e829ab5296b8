"""Random changes to batches of images or vectors, as Keras layers, and pipelines of them."""

from tfrl.augmentation.base import Augmentation
from tfrl.augmentation.geometry import Cutout, HorizontalFlip, RandomRotation, RandomShift, VerticalFlip
from tfrl.augmentation.pipelines import AugmentationPipeline, DrQPipeline
from tfrl.augmentation.values import ColorJitter, Intensity, MultipleAmplitudeScaling, SingleAmplitudeScaling

__all__ = [
    "Augmentation",
    "AugmentationPipeline",
    "ColorJitter",
    "Cutout",
    "DrQPipeline",
    "HorizontalFlip",
    "Intensity",
    "MultipleAmplitudeScaling",
    "RandomRotation",
    "RandomShift",
    "SingleAmplitudeScaling",
    "VerticalFlip",
]
