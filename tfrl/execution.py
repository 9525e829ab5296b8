"""The one place that decides how a function runs: under XLA, as a graph, or eagerly."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels

from tfrl import bfloat16
from tfrl.scopes import holding

MODES = ("xla", "graph", "python", "eager")
_PYTHON_CALLS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}
_SLOW_IN_LOOPS = {"Conv2DBackpropFilter", "Conv3DBackpropFilterV2", "DepthwiseConv2dNativeBackpropFilter"}
_ASSERTIONS = {"Assert", "CheckNumerics", "CheckNumericsV2"}
_UNSEEDED = "Random", "TruncatedNormal", "Multinomial"  # How the names of `tf.random`'s stateful ops begin.
_VARYING = "size_varies"
_for_cpu_xla = contextvars.ContextVar("for_cpu_xla", default=False)


class Compiler:
    """Puts each function under XLA unless something in it stands in the way.

    A loop is compiled from the inside out, so whatever can run under XLA does, even when the loop around it cannot.
    `mode` and `reason` describe the function compiled last, and `draws_unseeded` says whether it uses `tf.random`.

    Args:
        requested: None to choose. "xla" insists on XLA, "graph" keeps loops out of it, "python" keeps calls to Python
            out of it, and "eager" compiles nothing.
        kept: The mode that a resumed run had. It stands unless another is requested, since rounding differs.
        on_cpu: Whether the functions will run on a CPU. The default is that they will unless there is a GPU.
        keeps_assertions: Whether a function with assertions stays out of XLA, which would drop them.
    """

    def __init__(
        self,
        requested: str | None = None,
        kept: str | None = None,
        on_cpu: bool | None = None,
        keeps_assertions: bool = False,
    ) -> None:
        if requested not in (None, *MODES):
            raise ValueError(f"mode must be one of {', '.join(MODES)}, or None; got {requested!r}")
        self._requested, self._insists = requested or kept, requested == "xla"
        self._on_cpu = not tf.config.list_logical_devices("GPU") if on_cpu is None else on_cpu
        self._keeps_assertions = keeps_assertions
        self._why = "as asked" if requested else "as before"
        self.mode, self.reason = "eager", f"nothing is compiled, {self._why}"
        self.draws_unseeded = False

    @property
    def takes_callbacks(self) -> bool:
        """Whether a loop around the function compiled last should call Python from inside XLA."""
        return self.mode == "xla" and self._on_cpu and self._requested != "python"

    def step(self, function: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
        """Compiles a function whose arguments have the given specs."""
        return self._compile(function, signature, is_loop=False)

    def loop(self, function: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
        """The same, for a function that repeats steps."""
        return self._compile(function, signature, is_loop=True)

    def _compile(self, function: Callable[..., Any], signature: tuple[Any, ...], is_loop: bool) -> Callable[..., Any]:
        if self._requested == "eager":
            return _eagerly()(function)
        with holding(_for_cpu_xla, self._on_cpu):
            traced = tf.function(function, autograph=False).get_concrete_function(*signature)
        self.mode, self.reason = self._choose(traced, is_loop)
        if self.mode == "xla":
            compiled = tf.function(lambda *args: traced(*args), jit_compile=True, autograph=False)
            return compiled.get_concrete_function(*signature)
        if self._insists:
            raise ValueError(f"mode 'xla' is not possible here: {self.reason}")
        return traced

    def _choose(self, traced: tf.types.experimental.ConcreteFunction, is_loop: bool) -> tuple[str, str]:
        graph = traced.graph.as_graph_def()
        ops = _op_types(graph)
        self.draws_unseeded = any(op.startswith(_UNSEEDED) for op in ops)
        if ops & _PYTHON_CALLS:
            return "python", "a graph loop calls out to Python between XLA steps"
        if "CollectiveReduceV2" in ops:
            return "graph", "the replicas add up their gradients or rows between XLA steps"
        if missing := sorted(op for op in ops if not has_kernel(op, "XLA_CPU_JIT")):
            return "graph", f"XLA has no kernel for {', '.join(missing)}"
        if self._on_cpu and _uses_bfloat16(graph) and not bfloat16.make_safe():
            reason = f"XLA has already started without {bfloat16.FLAG}, and would get bfloat16 wrong"
            if any(node.op in bfloat16.COARSE_OPS and _is_bfloat16(node, "T") for node in _nodes(graph)):
                raise ValueError(f"{reason}, as would Keras' layers outside it: put that in XLA_FLAGS and start again")
            return "graph", reason
        if self._keeps_assertions and ops & _ASSERTIONS:
            return "graph", "XLA would drop its assertions"
        if any(_VARYING in node.name for node in _nodes(graph)):
            return "graph", "XLA would compile it again for each size"
        if is_loop and self._requested == "graph":
            return "graph", f"a graph loop around XLA steps, {self._why}"
        has_slow_ops = self._on_cpu and ops & _SLOW_IN_LOOPS
        if has_slow_ops and self._requested != "xla" and (is_loop or _loops_over_slow_ops(graph)):
            return "graph", "on a CPU, the gradients of Keras' convolutions are slow inside an XLA loop"
        return "xla", "the whole loop is one XLA program"


def for_cpu_xla() -> bool:
    """Whether a `Compiler` is tracing for a CPU. Ops may then take forms that are quick only under XLA there."""
    return _for_cpu_xla.get() and not tf.executing_eagerly()


def varying_size(size: tf.Tensor) -> tf.Tensor:
    """Marks a size that changes from call to call, so that a `Compiler` keeps the function out of XLA."""
    return tf.identity(size, name=_VARYING)


def op_types(traced: tf.types.experimental.ConcreteFunction) -> set[str]:
    """The kinds of op in a traced function, and in every function that it calls."""
    return _op_types(traced.graph.as_graph_def())


def _op_types(graph: Any) -> set[str]:
    return {node.op for node in _nodes(graph)} - {"Placeholder"} - {f.signature.name for f in graph.library.function}


def _uses_bfloat16(graph: Any) -> bool:
    return any(node.op == "Cast" and _is_bfloat16(node, end) for node in _nodes(graph) for end in ("SrcT", "DstT"))


def _is_bfloat16(node: Any, attribute: str) -> bool:
    return node.attr[attribute].type == tf.bfloat16.as_datatype_enum


def _nodes(graph: Any) -> list[Any]:
    return [*graph.node, *(node for function in graph.library.function for node in function.node_def)]


def _loops_over_slow_ops(graph: Any) -> bool:
    """Whether a step has such a loop of its own, as PPO has over its minibatches."""
    nodes = {function.signature.name: function.node_def for function in graph.library.function}
    bodies = [node.attr["body"].func.name for node in _nodes(graph) if "body" in node.attr]
    return any(node.op in _SLOW_IN_LOOPS for body in bodies for node in nodes[body])


@functools.cache
def has_kernel(op: str, device_type: str) -> bool:
    return any(kernel.device_type == device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel)


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)
