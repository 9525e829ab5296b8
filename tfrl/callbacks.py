"""Calls Python from traced code: between XLA programs, or from inside one, which saves launching two a step."""

import concurrent.futures
import contextlib
import contextvars
import ctypes
import functools
import math
import sys
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tfrl import ffi
from tfrl.faults import check, remember
from tfrl.scopes import holding

Layout = tuple[tuple[int, ...], Any]  # An array's shape and NumPy type.
Function = Callable[[list[np.ndarray]], list[np.ndarray]]

_TARGET = "tfrl_python"
_PATIENCE = 10.0  # Seconds.
_inside: contextvars.ContextVar[list[Any] | None] = contextvars.ContextVar("inside_xla", default=None)
_callbacks: weakref.WeakValueDictionary[int, Callable[[list[int], list[int]], None]] = weakref.WeakValueDictionary()


class NeedsTensorFlow(ValueError):
    """Python that XLA has called cannot use TensorFlow: it could wait forever for a variable that XLA has locked."""


class _Tripwire(tf.Graph):
    """While this is the default graph, no op can run. It notes each attempt, in case the caller catches the error."""

    tripped = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.tripped = False
        try:
            with self.as_default():
                yield
        except NotImplementedError:  # It is what a variable's `numpy` raises.
            self.tripped = True
        finally:
            if self.tripped:
                raise NeedsTensorFlow("mode 'xla' is not possible here: the environment itself uses TensorFlow")

    def _check_not_finalized(self) -> None:
        self.tripped = True
        raise RuntimeError("TensorFlow cannot be used from inside an XLA program")


def inside_xla(owner: list[Any]) -> contextlib.AbstractContextManager[None]:
    """Calls traced inside become part of an XLA program for a CPU. They work for as long as `owner` is kept."""
    return holding(_inside, owner if ffi.AVAILABLE else None)


def off_main_thread(program: Callable[..., Any], owner: list[Any]) -> Callable[..., Any]:
    """For a program that calls Python from inside. On the main thread a signal's handler could raise into XLA."""

    def call(*args: Any) -> Any:
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def run(_: list[Any]) -> None:  # It keeps the callbacks, in case it outlives its caller.
            try:
                outcome.set_result(program(*args))
            except BaseException as error:
                outcome.set_exception(error)

        (runner := threading.Thread(target=run, args=[owner], daemon=True)).start()
        while runner.is_alive():
            callers, worked = _in_tensorflow(runner), time.process_time()
            runner.join(_PATIENCE)
            if runner.is_alive() and callers & _in_tensorflow(runner) and time.process_time() < worked + _PATIENCE / 10:
                raise ValueError(
                    "another thread is waiting for the agent, which XLA keeps locked while the environment steps. "
                    "If the environment uses the agent from a thread, set Trainer.mode = 'python'"
                )
        return outcome.result()

    return call


def _in_tensorflow(but: threading.Thread) -> set[types.FrameType]:
    """The calls of TensorFlow's that the other threads are in."""
    frames = (frame for thread, frame in sys._current_frames().items() if thread != but.ident)
    return {frame for frame in frames if frame.f_globals.get("__name__", "").startswith("tensorflow.")}


def call_python(function: Function, arguments: Sequence[tf.Tensor], results: Sequence[Layout]) -> list[tf.Tensor]:
    """`function` gets copies of the arguments, and must return new arrays that are just as `results` says."""
    if tf.executing_eagerly():
        return [tf.constant(x) for x in function([x.numpy().copy() for x in arguments])]
    owner = _inside.get()
    if owner is not None:
        return _from_xla(function, arguments, results, owner)

    def callback(*arrays: np.ndarray) -> list[np.ndarray]:
        _keep_thread_state(threading.get_ident())
        try:
            return function([x.copy() for x in arrays])
        except Exception as error:
            remember(error)
            raise

    called = tf.numpy_function(callback, arguments, [dtype for _, dtype in results])
    tensors = tf.nest.flatten(called) if results else []
    for tensor, (shape, _) in zip(tensors, results, strict=True):
        tensor.set_shape(shape)
    return tensors


def _from_xla(
    function: Function, arguments: Sequence[tf.Tensor], results: Sequence[Layout], owner: list[Any]
) -> list[tf.Tensor]:
    """The custom call's first argument says which callback it is for, and its first result whether that succeeded."""
    given = [(tuple(x.shape), x.dtype.as_numpy_dtype, x.shape.num_elements() * x.dtype.size) for x in arguments]
    tripwire = _Tripwire()

    def callback(sources: list[int], places: list[int]) -> None:
        _keep_thread_state(threading.get_ident())
        arrays = [
            np.ndarray(shape, dtype, bytearray(ctypes.string_at(source, size)))
            for source, (shape, dtype, size) in zip(sources[1:], given, strict=True)
        ]
        try:
            with tripwire.watching():
                answer = [np.True_, *function(arrays)]
        except BaseException as error:
            remember(error)
            answer = [np.False_, *(np.zeros(*layout) for layout in results)]
        for place, array in zip(places, answer, strict=True):
            ctypes.memmove(place, array.tobytes(), array.nbytes)

    _register()
    owner.append(callback)
    _callbacks[id(callback)] = callback
    flat = [tf.reshape(x, [-1]) for x in (tf.constant(id(callback), tf.int64), *arguments)]  # So none has a layout.
    specs = [tf.TensorSpec([math.prod(shape)], dtype) for shape, dtype in (((), bool), *results)]
    succeeded, *tensors = _custom_call(flat, specs)
    check(succeeded, "a call to Python failed")
    return [tf.reshape(x, shape) for x, (shape, _) in zip(tensors, results, strict=True)]


def _custom_call(arguments: list[tf.Tensor], results: list[tf.TensorSpec]) -> list[tf.Tensor]:
    """TensorFlow's own op for a custom call knows only the interface before this one, so it is written in StableHLO."""

    def mlir_type(x: Any) -> str:
        element = x.dtype.name.replace("bool", "i1").replace("int", "i").replace("float", "f")  # Such as ui8 or f32.
        return f"tensor<{x.shape[0]}x{element}>"

    takes, gives = (", ".join(map(mlir_type, side)) for side in (arguments, results))
    module = f"""
        func.func @main({", ".join(f"%x{i}: {mlir_type(x)}" for i, x in enumerate(arguments))}) -> ({gives}) {{
          %y:{len(results)} = stablehlo.custom_call @{_TARGET}({", ".join(f"%x{i}" for i in range(len(arguments)))})
            {{api_version = 4 : i32, has_side_effect = true}} : ({takes}) -> ({gives})
          return {", ".join(f"%y#{i}" for i in range(len(results)))} : {gives}
        }}"""
    return xla.call_module(arguments, module=module, Tout=[x.dtype for x in results], Sout=[x.shape for x in results])


@functools.cache
def _register() -> None:
    ffi.register(
        _TARGET, lambda sources, places: _callbacks[ctypes.c_int64.from_address(sources[0]).value](sources, places)
    )


@functools.cache
def _keep_thread_state(thread: int) -> None:
    """Python makes a state for one of TensorFlow's threads on every call, and frees it, unless a claim is left open."""
    ctypes.pythonapi.PyGILState_Ensure()
