"""Runs the compiled training loops on a machine that has JAX and a GPU, but no TensorFlow.

    python -m benchmarks.gpu dump FOLDER [CONFIG...]    # Where tfrl is installed.
    python -m benchmarks.gpu run FOLDER                 # Anywhere with JAX. It uses JAX's default device.

`run` compares each result with TensorFlow's on the CPU, and prints steps a second.
"""

import sys
import time
from pathlib import Path

import numpy as np

WORKLOADS = ["dqn_small", "qr_small", "qr_wide", "ppo", "tqc", "tqc_bfloat16", "linucb_small", "linucb_wide"]
WORKLOADS += ["changepoint_small", "changepoint_wide", "ppo_cartpole_gpu", "tqc_pendulum_gpu"]


def dump_loop(loop, path: Path) -> None:
    """The program, its state just after the warm-up, and that state after the next updates."""
    import tensorflow as tf

    from tfrl.execution import Compiler

    chunk = loop.compile(Compiler("xla"))
    start = tf.constant(loop.feed.warmup_steps, tf.int64)
    chunk(start)
    held = {id(variable.handle): variable for variable in chunk.get_concrete_function().variables}
    inputs = [held.get(id(captured), captured) for captured in chunk.get_concrete_function().captured_inputs]
    before = {f"before_{i}": x.numpy() for i, x in enumerate(inputs)}
    first = stop = int(loop.steps.result())
    while int(loop.agent.train_step_counter) < 2:  # Few, because rounding differs between devices, and then grows.
        chunk(tf.constant(stop := int(loop.steps.result()) + 1, tf.int64))
    after = {f"after_{i}": x.numpy() for i, x in enumerate(inputs)}
    program = chunk.experimental_get_compiler_ir(start)(stage="stablehlo")
    np.savez_compressed(path, program=np.bytes_(program), first=first, stop=stop, **before, **after)


def run_dump(path: Path, seconds: float = 3.0) -> tuple[str, float, float]:
    """The device, the share of the changed state that agrees with TensorFlow's, and steps a second."""
    import jax
    from jax.extend import backend

    jax.config.update("jax_enable_x64", True)
    dump, device = np.load(path), jax.devices()[0]
    before, after = ([dump[f"{side}_{i}"] for i in range((len(dump.files) - 3) // 2)] for side in ("before", "after"))
    program = backend.get_backend().compile_and_load(
        dump["program"].item().decode(), [device], backend.get_compile_options(1, 1)
    )

    def until(stop: int) -> tuple[list, float]:
        state = jax.block_until_ready([jax.device_put(x.copy()) for x in (np.int64(stop), *before)])  # It is used up.
        start = time.perf_counter()
        return jax.block_until_ready(program.execute(state)), time.perf_counter() - start

    # The outputs are the variables that the program may write, in the order of its inputs.
    outputs = [np.asarray(x) for x in until(dump["stop"])[0]]
    changed = [new for old, new in zip(before, after, strict=True) if not np.array_equal(old, new)]
    agreeing = sum(any(_close(output, expected) for output in outputs) for expected in changed)
    steps, elapsed = int(dump["stop"] - dump["first"]), 0.0
    while elapsed < seconds / 4:
        steps *= 4
        _, elapsed = until(dump["first"] + steps)
    return device.device_kind, agreeing / len(changed), steps / elapsed


def _close(got: np.ndarray, expected: np.ndarray) -> bool:
    """Integers are equal. Floats are within a hundredth, in norm."""
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if got.dtype.kind != "f":
        return np.array_equal(got, expected)
    return np.array_equal(got, expected) or np.linalg.norm(got - expected) <= 0.01 * np.linalg.norm(expected)


def main(action: str, folder: str, *names: str) -> None:
    if action == "run":
        for path in sorted(Path(folder).glob("*.npz")):
            device, agreeing, rate = run_dump(path)
            print(
                f"{path.stem} on {device}: {agreeing:.0%} of the state agrees; {rate:,.0f} steps a second", flush=True
            )
        return
    from benchmarks.runs import CONFIGS
    from tfrl.training import experiment

    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names or WORKLOADS:
        run = experiment.configure([path if (path := CONFIGS / f"{name}.gin").exists() else name])
        dump_loop(run.build(folder).loop, Path(folder, Path(name).stem))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[2:] and sys.argv[1] in ("dump", "run") else sys.exit(__doc__)
