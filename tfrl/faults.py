"""Checks that hold in compiled code too.

XLA drops assertions, clamps bad indices and lets argmax skip NaN. So while a `FaultLog` is recording, a traced check
writes to a variable, and Python raises afterwards. Eager checks raise at once.
"""

import contextlib
import contextvars
import math
import numbers
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl.scopes import holding

LARGEST = 1e15  # For rewards and features. The square of a larger one comes too near the end of float32.


class Fault(ValueError):
    """A value that no result can be trusted after, such as a NaN reward."""


class FaultLog:
    """Keeps the first check that failed, among those traced inside `recording`.

    With `fatal`, its owner throws away the state that a fault leaves, so no code need protect that.
    """

    def __init__(self, fatal: bool = False) -> None:
        self.fatal = fatal
        self._messages: list[str] = []
        self._first = tf.Variable(-1, dtype=tf.int64, trainable=False)

    def recording(self) -> contextlib.AbstractContextManager[None]:
        return holding(_recording, self)

    def record(self, holds: tf.Tensor, message: str) -> None:
        self._first.assign(tf.where(self.clean() & ~holds, tf.constant(len(self._messages), tf.int64), self._first))
        self._messages.append(message)

    def clean(self) -> tf.Tensor:
        return self._first < 0

    def raise_first(self) -> None:
        if (first := int(self._first.numpy())) >= 0:
            self._first.assign(-1)
            raise Fault(self._messages[first])


_recording: contextvars.ContextVar[FaultLog | None] = contextvars.ContextVar("fault_log", default=None)


_checking = contextvars.ContextVar("checking", default=True)


def unchecked() -> contextlib.AbstractContextManager[None]:
    """What is traced inside is for a runtime that cannot assert."""
    return holding(_checking, False)


_raised: list[BaseException] = []


def is_checking() -> bool:
    return _checking.get()


def is_fatal() -> bool:
    return getattr(_recording.get(), "fatal", False)


def remember(error: BaseException) -> None:
    """Called from Python inside a graph that is failing, whose error is about to be replaced by a vaguer one."""
    _raised[:] = [error]


@contextlib.contextmanager
def python_errors() -> Iterator[None]:
    """Raises what Python code inside a graph raised, with its own traceback."""
    _raised.clear()
    try:
        yield
    except tf.errors.OpError, Fault:
        if not _raised:
            raise
        error = _raised.pop()
        raise error from error.__cause__


def check(condition: tf.Tensor, message: str) -> tf.Tensor:
    """Reports `message` unless every element of `condition` is true, and returns whether they all are."""
    holds, log = condition.all() if isinstance(condition, np.ndarray) else tf.reduce_all(condition), _recording.get()
    if tf.executing_eagerly():
        if not holds:
            raise Fault(message)
    elif log is not None:
        log.record(holds, message)
    elif _checking.get():
        tf.debugging.Assert(holds, [message])
    return holds


def check_finite(values: Any, name: str) -> tf.Tensor:
    """Reports NaN or infinity anywhere in a nest, naming the leaf."""
    holds = tf.constant(True)
    for path, value in keras.tree.flatten_with_path(values):
        if tf.as_dtype(value.dtype).is_floating:
            holds &= check(tf.math.is_finite(value), f"{'/'.join([name, *map(str, path)])} is NaN or infinite")
    return holds


def check_counts(minimum: int, **arguments: Any) -> None:
    """Refuses a constructor's arguments unless they are whole numbers of at least `minimum`."""
    for name, value in arguments.items():
        if not isinstance(value, numbers.Integral) or int(value) < minimum:
            raise ValueError(f"{name} must be a whole number, at least {minimum}; got {value!r}")


def check_fractions(**arguments: Any) -> None:
    """Refuses a constructor's arguments unless they lie in [0, 1]."""
    for name, value in arguments.items():
        if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
            raise ValueError(f"{name} must be a number from 0 to 1; got {value!r}")


def check_sizes(*, zero_allowed: bool = False, **arguments: Any) -> None:
    """Refuses a constructor's arguments unless they are finite numbers above 0."""
    for name, value in arguments.items():
        if not (isinstance(value, numbers.Real) and (0 < float(value) < math.inf or (zero_allowed and value == 0))):
            raise ValueError(f"{name} must be a number {'of at least' if zero_allowed else 'above'} 0; got {value!r}")


def check_kind(kind: type, example: str, **arguments: Any) -> None:
    """Refuses a constructor's arguments unless they are objects of that class."""
    for name, value in arguments.items():
        if isinstance(value, type):
            raise ValueError(f"{name} must be an object, not a class: write {value.__name__}(...) with parentheses")
        if not isinstance(value, kind):
            raise ValueError(f"{name} must be a tfrl {kind.__name__}, such as {example}; got {type(value).__name__}")
