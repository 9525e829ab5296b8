"""What a part needs to know about the other replicas of a data-parallel run. Alone, every method is the identity.

Each replica has a whole set of parts on its own device, and runs the same loop. They stay equal because they begin
equal, and learn only from sums over all of them.
"""

import contextlib
import contextvars
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from tfrl.execution import Compiler
from tfrl.scopes import holding


class Replica:
    """Number `index` of `count`. Parts take `current()` when they are made.

    All must make the same calls of `sum` in the same order. `group` tells one set of replicas from another.
    """

    def __init__(self, index: int = 0, count: int = 1, device: str | None = None, group: int = 0) -> None:
        self.index, self.count, self.device, self._group = index, count, device, group
        self._instances = itertools.count(group << 16)

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        with holding(_current, self), tf.device(self.device):
            yield

    def share(self, total: int, name: str) -> int:
        if total % self.count:
            raise ValueError(f"{name} must divide among the {self.count} replicas; got {total}")
        return total // self.count

    def sum(self, values: tf.Tensor, instance: int | None = None) -> tf.Tensor:
        """The elementwise sum of every replica's `values`. It cannot be inside XLA."""
        if self.count == 1:
            return values
        return tf.raw_ops.CollectiveReduceV2(
            input=values,
            group_size=self.count,
            group_key=self._group,
            instance_key=next(self._instances) if instance is None else instance,
            ordering_token=[],
            merge_op="Add",
            final_op="Id",
        )

    def gather(self, nest: Any) -> Any:
        """Every replica's rows, one replica after another."""
        if self.count == 1:
            return nest
        leaves = tf.nest.flatten(nest)
        widths = [leaf.shape[1:].num_elements() for leaf in leaves]
        rows = tf.concat(
            [tf.reshape(tf.cast(x, tf.float64), [x.shape[0], n]) for x, n in zip(leaves, widths, strict=True)], 1
        )
        parts = tf.split(self.sum(self._in_place(rows)), widths, axis=1)
        pairs = zip(parts, leaves, strict=True)
        return tf.nest.pack_sequence_as(
            nest, [tf.cast(tf.reshape(x, [x.shape[0], *leaf.shape[1:]]), leaf.dtype) for x, leaf in pairs]
        )

    def copy_first(self, variables: list[Any]) -> None:
        """From Python: gives every replica's variables the values of the first's."""
        for variable in variables if self.count > 1 else ():
            own = tf.cast(variable, tf.float64) if self.is_chief else tf.zeros(variable.shape, tf.float64)
            variable.assign(tf.cast(self.sum(own), variable.dtype))

    def poll(self, *numbers: float) -> list[list[float]]:
        """From Python: for each of up to four numbers, what every replica gave."""
        if self.count == 1:
            return [[number] for number in numbers]
        row = tf.constant([[*numbers, *[0] * (4 - len(numbers))]], tf.float64)
        return self.sum(self._in_place(row), (self._group << 16) - 1).numpy().T.tolist()[: len(numbers)]

    def between_sums(self, function: Callable[[], Any]) -> Any:
        """Calls a function with no `sum` in it: under XLA if possible, although the graph around it cannot be."""
        return function() if self.count == 1 or tf.executing_eagerly() else Compiler().step(function)()

    def _in_place(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.pad(rows, [[self.index * rows.shape[0], (self.count - 1 - self.index) * rows.shape[0]], [0, 0]])


_current = contextvars.ContextVar("replica", default=Replica())  # noqa: B039


def current() -> Replica:
    return _current.get()
