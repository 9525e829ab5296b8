"""Keras layers for value functions, and the forwarders that agents reach them through."""

from tfrl.networks.encoders import (
    PixelEncoder,
    PixelEncoderWithAction,
    VectorEncoder,
    VectorEncoderWithAction,
    default_encoder,
)
from tfrl.networks.ensembles import EnsembleQFunctionForwarder
from tfrl.networks.forwarders import (
    ContinuousMeanQFunctionForwarder,
    ContinuousQRQFunctionForwarder,
    DiscreteMeanQFunctionForwarder,
    DiscreteQRQFunctionForwarder,
)
from tfrl.networks.q_functions import (
    ContinuousMeanQFunction,
    ContinuousQRQFunction,
    DiscreteMeanQFunction,
    DiscreteQRQFunction,
    QFunctionOutput,
)
from tfrl.networks.target import TargetNetwork

__all__ = [
    "ContinuousMeanQFunction",
    "ContinuousMeanQFunctionForwarder",
    "ContinuousQRQFunction",
    "ContinuousQRQFunctionForwarder",
    "DiscreteMeanQFunction",
    "DiscreteMeanQFunctionForwarder",
    "DiscreteQRQFunction",
    "DiscreteQRQFunctionForwarder",
    "EnsembleQFunctionForwarder",
    "PixelEncoder",
    "PixelEncoderWithAction",
    "QFunctionOutput",
    "TargetNetwork",
    "VectorEncoder",
    "VectorEncoderWithAction",
    "default_encoder",
]
