"""A greedy policy as a LiteRT model, in built-in ops only."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfrl.execution import op_types
from tfrl.faults import unchecked
from tfrl.files import MARK, refuse_foreign, written_whole
from tfrl.policies import Policy
from tfrl.state import layers_in
from tfrl.training.input_names import serving_inputs


def require_suffix(path: Path) -> None:
    if path.suffix != ".tflite":
        raise ValueError(f"a LiteRT model's name must end in .tflite; got {path}")


def export_litert(policy: Policy, path: str | Path) -> None:
    """Writes the `.tflite` file at `path`. Its `serving_default` is the SavedModel's, with float32 for float64."""
    require_suffix(path := Path(path).expanduser())
    refuse_foreign(path)
    spec = policy.time_step_spec.observation
    inputs = [
        tf.TensorSpec(x.shape, tf.float32 if x.dtype == tf.float64 else x.dtype, x.name)
        for x in serving_inputs(spec).values()
    ]
    module = tf.Module()
    module.weights = list(policy.variables.values())
    with unchecked(), _in_float32(policy):
        serve = tf.function(lambda *x: policy.serve(tf.nest.pack_sequence_as(spec, x)), autograph=False)
        traced = serve.get_concrete_function(*inputs)
    if any(op.startswith("Assign") for op in op_types(traced)):
        raise ValueError(
            "only a greedy policy converts to LiteRT, and this one draws its actions: serve the SavedModel"
        )
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            model = converter.convert()
    except Exception as error:  # Its own class of error is private.
        lines = [line for line in str(error).splitlines() if line.startswith("TF Select ops")] or [str(error)[:300]]
        raise ValueError(f"this policy does not convert to LiteRT's built-in ops: {lines[0]}") from error
    with written_whole(path) as file:
        file.write(model + MARK.encode())  # A FlatBuffer is read by offsets, so bytes may follow it.


@contextlib.contextmanager
def _in_float32(policy: Policy) -> Iterator[None]:
    """LiteRT has no dense layer in bfloat16. In mixed precision the weights are float32 already."""
    mixed = [layer for layer in layers_in(policy) if layer.dtype_policy.name == "mixed_bfloat16"]
    for layer in mixed:
        layer.dtype_policy = "float32"
    try:
        yield
    finally:
        for layer in mixed:
            layer.dtype_policy = "mixed_bfloat16"
