"""A training loop saved as StableHLO with its state, and run by JAX, where there may be no TensorFlow."""

import json
import re
import statistics
import time
from pathlib import Path

import numpy as np

_SAMPLE = 4096  # Of a variable's changed values. Keeping them all would triple a file's size.


def save(loop, path: Path, total: int | None = None) -> None:
    """The program, its state just after the warm-up, and what TensorFlow changes in the next updates.

    `total` is the steps of a whole run.
    """
    import tensorflow as tf

    from tfrl.execution import Compiler
    from tfrl.state import named_variables

    chunk = loop.compile(Compiler("xla", on_cpu=False))
    chunk(start := tf.constant(loop.feed.warmup_steps, tf.int64))
    whole = tf.function(lambda stop: chunk(stop), jit_compile=True)  # Only this kind of function shows its program.
    held = {
        id(x.handle): (name, x) for name, x in named_variables({**vars(loop), "faults": loop.faults._first}).items()
    }
    captured = whole.get_concrete_function(start).captured_inputs
    inputs = dict(held.get(id(x), (f"constant {i}", x)) for i, x in enumerate(captured))
    arrays = {name: x.numpy() for name, x in inputs.items()}
    first = stop = int(loop.steps.result())
    while int(loop.agent.train_step_counter) < 2:  # Few, because rounding differs between devices, and then grows.
        chunk(tf.constant(stop := int(loop.steps.result()) + 1, tf.int64))
    for name, x in inputs.items():
        changed = np.flatnonzero(x.numpy() != arrays[name])
        arrays[f"{name} at"] = places = changed[:: 1 + len(changed) // _SAMPLE]
        arrays[f"{name} becomes"] = np.ravel(x.numpy())[places]
    program = whole.experimental_get_compiler_ir(start)(stage="stablehlo")
    header = {"program": program, "inputs": list(inputs), "first": first, "stop": stop, "total": total}
    np.savez_compressed(path, header=np.bytes_(json.dumps(header)), **arrays)


class SavedLoop:
    """What `save` wrote, compiled for JAX's default device."""

    def __init__(self, path: Path) -> None:
        import jax
        from jax.extend import backend

        jax.config.update("jax_enable_x64", True)
        self._arrays, device = dict(np.load(path)), jax.devices()[0]
        header = json.loads(self._arrays["header"].item())
        self._inputs, self._first, self._stop = header["inputs"], header["first"], header["stop"]
        self.total = header["total"]
        aliases = re.findall(r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>", header["program"])
        self._outputs = {self._inputs[int(given) - 1]: int(returned) for given, returned in aliases}
        options = backend.get_compile_options(1, 1)
        self._program = backend.get_backend().compile_and_load(header["program"], [device], options)

    def until(self, stop: int) -> tuple[dict, float]:
        """The variables that the program writes, once it has run from the saved state; and the seconds that it took."""
        import jax

        inputs = [np.int64(stop), *(self._arrays[name].copy() for name in self._inputs)]  # The program uses them up.
        inputs = jax.block_until_ready(jax.device_put(inputs))
        start = time.perf_counter()
        outputs = jax.block_until_ready(self._program.execute(inputs))
        return {name: outputs[index] for name, index in self._outputs.items()}, time.perf_counter() - start

    def differences(self) -> dict[str, float]:
        """How far each variable's change is from TensorFlow's, as a share of its norm, or for integers its values."""
        state, found = self.until(self._stop)[0], {}
        for name in self._inputs:
            if len(places := self._arrays[f"{name} at"]):
                old, new = (np.ravel(x)[places] for x in (self._arrays[name], np.asarray(state[name])))
                expected = self._arrays[f"{name} becomes"]
                if "_joined" in name:  # A replay's bits. Its small whole numbers read as floats next to 0.
                    old, new, expected = (np.nan_to_num(x.view(np.float32)) for x in (old, new, expected))
                if np.array_equal(new, expected) or new.dtype.kind != "f":
                    found[name] = float(np.mean(new != expected))
                else:
                    found[name] = float(np.linalg.norm(new - expected) / np.linalg.norm(expected - old))
        return found

    def steps_a_second(self, seconds: float = 0.5) -> float:
        """The median of three stretches of at least that long."""
        steps = self._stop - self._first
        while (elapsed := self.until(self._first + steps)[1]) < seconds:
            steps *= 2
        return steps / statistics.median([elapsed, *(self.until(self._first + steps)[1] for _ in range(2))])
