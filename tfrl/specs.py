"""The shapes, types and bounds of what an environment takes and gives. A spec leaves the batch axis out."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.faults import check
from tfrl.trajectories import PolicyStep, TimeStep, Trajectory, from_transition

TensorSpec = tf.TensorSpec


class BoundedTensorSpec(tf.TensorSpec):
    """A spec with inclusive bounds, which broadcast to its shape. A missing one is its type's."""

    def __init__(
        self, shape: Any, dtype: Any, minimum: Any = None, maximum: Any = None, name: str | None = None
    ) -> None:
        super().__init__(shape, dtype, name)
        self.minimum = np.array(self.dtype.min if minimum is None else minimum, self.dtype.as_numpy_dtype)
        self.maximum = np.array(self.dtype.max if maximum is None else maximum, self.dtype.as_numpy_dtype)
        for bound in (self.minimum, self.maximum):
            if np.broadcast_shapes(bound.shape, tuple(self.shape)) != tuple(self.shape):
                raise ValueError(f"bounds of shape {bound.shape} do not broadcast to the spec's shape {self.shape}")
        if np.any(self.minimum > self.maximum):
            raise ValueError(f"minimum {self.minimum} is above maximum {self.maximum}")

    @classmethod
    def from_spec(cls, spec: Any, name: str | None = None) -> BoundedTensorSpec:
        bounds = getattr(spec, "minimum", None), getattr(spec, "maximum", None)
        return cls(spec.shape, spec.dtype, *bounds, name or spec.name)

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) and bool(np.all((self.minimum == other.minimum) & (self.maximum == other.maximum)))

    __hash__ = tf.TensorSpec.__hash__

    def _serialize(self) -> tuple[Any, ...]:
        """The constructor's arguments, from which TensorFlow rebuilds a spec."""
        return self.shape, self.dtype, self.minimum, self.maximum, self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedTensorSpec, self._serialize()

    def __repr__(self) -> str:
        low, high = (x.tolist() if x.size <= 20 else f"{x.min()} to {x.max()}" for x in (self.minimum, self.maximum))
        bounds = f"minimum={low}, maximum={high}"
        return f"BoundedTensorSpec(shape={self.shape}, dtype={self.dtype.name}, {bounds})"


ArraySpec, BoundedArraySpec = TensorSpec, BoundedTensorSpec  # As TF-Agents calls them in a `PyEnvironment`.


def plain(nest: Any) -> Any:
    """With every mapping a dict. Keras takes an `OrderedDict`'s parts in their own order, and TensorFlow by key."""
    if isinstance(nest, Mapping):
        return {key: plain(part) for key, part in nest.items()}
    if isinstance(nest, tuple):
        return type(nest)(*map(plain, nest)) if hasattr(nest, "_fields") else tuple(map(plain, nest))
    return nest


def time_step_spec(observation_spec: Any) -> TimeStep:
    return TimeStep(
        step_type=TensorSpec([], tf.int32),
        reward=TensorSpec([], tf.float32),
        discount=BoundedTensorSpec([], tf.float32, 0.0, 1.0),
        observation=plain(observation_spec),
    )


def observation_of(time_step_spec: TimeStep) -> Any:
    if not hasattr(time_step_spec, "observation"):
        raise ValueError(f"an agent's first argument is env.time_step_spec(); got {time_step_spec!r}")
    return time_step_spec.observation


def trajectory_spec(time_step_spec: TimeStep, action_spec: Any, info_spec: Any = ()) -> Trajectory:
    return from_transition(time_step_spec, PolicyStep(action_spec, (), info_spec), time_step_spec)


def batched(spec: Any, batch_size: int | None = None) -> Any:
    """A nest of plain specs, with a batch axis in front."""
    return tf.nest.map_structure(lambda leaf: TensorSpec([batch_size, *leaf.shape], leaf.dtype), spec)


def unbatched(batch: Any) -> Any:
    """The spec of one row of each tensor, or of each batched spec."""
    return tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), batch)


def zeros(spec: Any, batch_size: int) -> Any:
    return tf.nest.map_structure(
        lambda leaf: tf.zeros([batch_size, *(1 if n is None else n for n in leaf.shape)], leaf.dtype), spec
    )


def conform(values: Any, spec: Any, name: str, batch_size: int | None = None) -> Any:
    """A batch of lists, arrays or tensors as tensors of the spec's types. Another shape is an error."""

    def convert(leaf: tf.TensorSpec, value: Any) -> tf.Tensor:
        value = value if tf.is_tensor(value) else np.asarray(value)
        if not leaf.shape.is_compatible_with(value.shape):
            raise ValueError(f"{name} must have shape {leaf.shape}, batch axis first; got {value.shape}")
        if leaf.dtype == tf.string:
            return tf.convert_to_tensor(value, tf.string)
        if not (tf.as_dtype(value.dtype).is_numeric or tf.as_dtype(value.dtype).is_bool):
            raise ValueError(f"{name} must hold numbers; got {value.dtype}")
        if leaf.dtype.is_integer and tf.as_dtype(value.dtype).is_floating:
            message = f"{name} must hold integers; got {tf.as_dtype(value.dtype).name}"
            if leaf.dtype != tf.int8:  # That is a mask, which many environments give as floats.
                raise ValueError(message)
            check((value == 0) | (value == 1), message)
        return tf.cast(tf.convert_to_tensor(value), leaf.dtype)

    values, spec = plain(values), plain(spec)
    require_keys(values, spec, name)
    tensors = keras.tree.map_structure_up_to(spec, convert, batched(spec, batch_size), values)
    sizes = {leaf.shape[0] for leaf in tf.nest.flatten(tensors) if leaf.shape.rank} - {None}
    if len(sizes) > 1:
        raise ValueError(f"the parts of {name} must have the same number of rows; got {sorted(sizes)}")
    return tensors


def require_keys(values: Any, spec: Any, name: str) -> None:
    """Names the place where a nest's dicts or tuples differ from the spec's."""
    if isinstance(spec, Mapping):
        keys = sorted(values) if isinstance(values, Mapping) else None
        if keys != sorted(spec):
            raise ValueError(f"{name} must be a dict with the keys {sorted(spec)}; got {keys or type(values).__name__}")
        for key in spec:
            require_keys(values[key], spec[key], f"{name}/{key}")
    elif isinstance(spec, tuple) and isinstance(values, tuple):
        if len(values) != len(spec):
            raise ValueError(f"{name} must have the {len(spec)} parts of {spec}; got {len(values)}")
        for field, value, part in zip(getattr(spec, "_fields", range(len(spec))), values, spec, strict=True):
            require_keys(value, part, f"{name}/{field}")


def is_discrete(spec: Any) -> bool:
    """Whether it is that of one bounded integer."""
    return isinstance(spec, BoundedTensorSpec) and spec.dtype.is_integer and spec.shape == []


def action_count(action_spec: Any, user: str) -> int:
    """The number of actions in a spec of one bounded integer. `user` names who needs it to be one."""
    if not is_discrete(action_spec):
        raise ValueError(f"{user} needs one discrete action, but the action space is {action_spec}")
    return int(action_spec.maximum) - int(action_spec.minimum) + 1
