"""Gymnasium's spaces as specs."""

from typing import Any

from gymnasium import spaces

from tfrl.specs import BoundedTensorSpec


def spec_of(space: spaces.Space) -> Any:
    match space:
        case spaces.Box():
            return BoundedTensorSpec(space.shape, space.dtype, space.low, space.high)
        case spaces.Discrete():
            return BoundedTensorSpec([], space.dtype, space.start, space.start + space.n - 1)
        case spaces.MultiDiscrete():
            return BoundedTensorSpec(space.shape, space.dtype, space.start, space.start + space.nvec - 1)
        case spaces.MultiBinary():
            return BoundedTensorSpec(space.shape, space.dtype, 0, 1)
        case spaces.Dict():
            return {key: spec_of(part) for key, part in space.items()}
        case spaces.Tuple():
            return tuple(map(spec_of, space))
    raise ValueError(f"the space {space} has no fixed shape and type, so it cannot be a tensor")
