"""Compiling the parts of a hand-written training loop."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import numpy as np
import tensorflow as tf

from tfrl.execution import Compiler
from tfrl.faults import FaultLog, python_errors
from tfrl.state import Constants

_ARRAYS = tf.Tensor, np.ndarray, np.generic
_PATIENCE, _MOST_PROGRAMS = 10, 8


def function(python_function: Callable[..., Any], autograph: bool = True) -> Callable[..., Any]:
    """Like `tf.function`, but under XLA where that is possible, and a NaN or a bad action still raises.

    It compiles once for each layout of its arguments: their structure, their arrays' shapes and types, and the values
    of anything else.
    """
    owner = getattr(python_function, "__self__", None)
    is_run = hasattr(owner, "compile_parts") and python_function.__name__ == "run"
    if is_run and owner.compile_parts():  # type: ignore[union-attr]
        return python_function
    programs = _Programs(python_function, autograph, owner)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            return programs.converted(*args, **kwargs)
        tensors: list[tf.Tensor] = []
        return programs.run(_layout((args, kwargs), tensors), (args, kwargs), tensors)

    return call


def compiled_when_repeated[Method: Callable[..., Any]](method: Method) -> Method:
    """A method that is compiled for a layout of arguments once it has had ten eager calls in a row with that one.

    A loop in plain Python is then quick, while a single call, or batches of ever new sizes, never wait for XLA.
    """

    @functools.wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not tf.executing_eagerly() or tf.config.functions_run_eagerly():
            return method(self, *args, **kwargs)
        name = f"_{method.__qualname__}"
        if name not in vars(self):
            vars(self)[name] = _Programs(functools.partial(method, self), autograph=False, owner=self)
        tensors: list[tf.Tensor] = []
        programs, layout = vars(self)[name], _layout((args, kwargs), tensors)
        if programs.worth_running(layout):
            return programs.run(layout, (args, kwargs), tensors)
        given, named = _filled((args, kwargs), tensors)
        return method(self, *given, **named)

    return cast(Method, call)


class Graph:
    """One trace of `owner`'s function, for every batch size. XLA would compile anew, and keep, a program for each."""

    def __init__(self, owner: Any, python_function: Callable[..., Any], signature: Any) -> None:
        self._trace = functools.partial(tf.function, python_function, input_signature=signature, autograph=False)
        self._constants, self._traced = Constants(owner), self._trace()

    def __call__(self, *args: Any) -> Any:
        if self._constants.changed():
            self._traced = self._trace()
        return self._traced(*args)


class _Programs:
    """A function's compiled forms, one for each layout of its arguments."""

    def __init__(self, python_function: Callable[..., Any], autograph: bool, owner: Any) -> None:
        self._constants = Constants(owner)
        self._function, self._autograph, self._faults = python_function, autograph, FaultLog()
        self._compiled: dict[Any, Callable[[list[tf.Tensor]], Any]] = {}
        self._latest, self._streak = None, 0

    def converted(self, *args: Any, **kwargs: Any) -> Any:
        """Traced anew for each caller, whose own log its checks must write to."""
        return tf.function(self._function, autograph=self._autograph)(*args, **kwargs)

    def worth_running(self, layout: Any) -> bool:
        self._latest, self._streak = layout, self._streak + 1 if layout == self._latest else 0
        return layout in self._compiled or (self._streak >= _PATIENCE and len(self._compiled) < _MOST_PROGRAMS)

    def run(self, layout: Any, arguments: Any, tensors: list[tf.Tensor]) -> Any:
        if self._constants.changed():
            self._compiled.clear()
        if layout not in self._compiled:
            self._compiled[layout] = self._compile(arguments, tensors)
        with python_errors():
            result, clean = self._compiled[layout](tensors)
        if not clean:
            self._faults.raise_first()
        return result

    def _compile(self, arguments: Any, tensors: list[tf.Tensor]) -> Callable[[list[tf.Tensor]], Any]:
        def run(*tensors: tf.Tensor) -> tuple[Any, tf.Tensor]:
            args, kwargs = _filled(arguments, tensors)
            return self.converted(*args, **kwargs), self._faults.clean()

        signature = [tf.TensorSpec(x.shape, x.dtype) for x in tensors]
        with self._faults.recording():
            traced: Any = Compiler(keeps_assertions=True).step(run, *signature)
        captured = traced.captured_inputs
        return lambda tensors: traced._call_flat(tensors, captured)  # Binding them would take as long as an update.


def _filled(arguments: Any, tensors: Iterable[tf.Tensor]) -> Any:
    """With those in the place of its arrays."""
    given = iter(tensors)
    return tf.nest.map_structure(lambda x: next(given) if isinstance(x, _ARRAYS) else x, arguments)


def _layout(x: Any, tensors: list[tf.Tensor]) -> Any:
    """A key for the nest `x`. Its arrays are added to `tensors`, in `tf.nest` order."""
    if isinstance(x, _ARRAYS):
        tensors.append(tensor := x if isinstance(x, tf.Tensor) else tf.constant(x))
        return tensor._shape_tuple(), tensor.dtype
    if isinstance(x, tuple | list):
        return type(x), *[_layout(part, tensors) for part in x]
    if isinstance(x, Mapping):
        return tuple((key, _layout(x[key], tensors)) for key in sorted(x))
    return x.ref() if isinstance(x, tf.Variable) else x
