"""Compiling the parts of a hand-written training loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.execution import Compiler
from tfrl.faults import FaultLog, python_errors

_ARRAYS = tf.Tensor, np.ndarray, np.generic


def function(python_function: Callable[..., Any], autograph: bool = True) -> Callable[..., Any]:
    """Like `tf.function`, but under XLA where that is possible, and a NaN or a bad action still raises.

    It compiles once for each layout of its arguments: their structure, their arrays' shapes and types, and the values
    of anything else.
    """
    owner = getattr(python_function, "__self__", None)
    if (
        owner is not None
        and hasattr(owner, "compile_parts")
        and python_function.__name__ == "run"
        and owner.compile_parts()
    ):
        return python_function
    faults, programs = FaultLog(), {}

    def converted(*args: Any, **kwargs: Any) -> Any:
        """Traced anew for each caller, whose own log its checks must write to."""
        return tf.function(python_function, autograph=autograph)(*args, **kwargs)

    def compiled(arguments: Any) -> Callable[[list[tf.Tensor]], Any]:
        leaves = tf.nest.flatten(arguments)

        def run(*tensors: tf.Tensor) -> tuple[Any, tf.Tensor]:
            given = iter(tensors)
            filled = [next(given) if isinstance(x, _ARRAYS) else x for x in leaves]
            args, kwargs = tf.nest.pack_sequence_as(arguments, filled)
            return converted(*args, **kwargs), faults.clean()

        with faults.recording():
            program: Any = Compiler().step(
                run, *(tf.TensorSpec(x.shape, x.dtype) for x in leaves if isinstance(x, _ARRAYS))
            )
        traced = program.get_concrete_function() if hasattr(program, "get_concrete_function") else program
        captured = traced.captured_inputs
        return lambda tensors: traced._call_flat(tensors, captured)  # Binding them would take as long as an update.

    def call(*args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly():
            return converted(*args, **kwargs)
        tensors: list[tf.Tensor] = []
        if (layout := _layout((args, kwargs), tensors)) not in programs:
            programs[layout] = compiled((args, kwargs))
        with python_errors():
            result, clean = programs[layout](tensors)
        if not clean:
            faults.raise_first()
        return result

    return call


def _layout(x: Any, tensors: list[tf.Tensor]) -> Any:
    """A key for the nest `x`. Its arrays are added to `tensors`, in `tf.nest` order."""
    if isinstance(x, _ARRAYS):
        tensors.append(tensor := x if isinstance(x, tf.Tensor) else tf.constant(x))
        return tensor._shape_tuple(), tensor.dtype
    if isinstance(x, tuple | list):
        return type(x), *[_layout(part, tensors) for part in x]
    if isinstance(x, dict):
        return tuple((key, _layout(x[key], tensors)) for key in sorted(x))
    return x.ref() if isinstance(x, tf.Variable) else x
