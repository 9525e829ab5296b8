"""Times the parts that no peer has, each beside the least that its job could take, for a table in docs/speed.md."""

import functools
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import tensorflow as tf

import tfrl
from benchmarks.large_logs import write_log
from benchmarks.runs import publish
from tfrl.augmentation.pipelines import TYPES
from tfrl.evaluation.bandit_estimates import estimate_bandit
from tfrl.training import checkpoint_file

Job = Callable[[], object]
RANDOM = np.random.default_rng(0)


def milliseconds(job: Job) -> float:
    """The median of three calls, or of more if they are quick, after one that may compile."""
    job()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.3:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def augmentations(large: bool, folder: Path) -> Iterator[tuple[str, Job, Job]]:
    images = RANDOM.integers(256, size=(256, 84, 84, 9) if large else (17, 64, 48, 3), dtype=np.uint8)
    vectors = RANDOM.random((10_000, 376) if large else (17, 11), np.float32)
    for name, kind in TYPES.items():
        x = images if kind.RANK == 4 else vectors
        yield f"`{name}`", functools.partial(kind().transform, tf.constant(x)), x.copy


def checkpoints(large: bool, folder: Path) -> Iterator[tuple[str, Job, Job]]:
    values, path = RANDOM.random((1_000_000 if large else 1000, 100), np.float32), folder / "state.h5"
    variables = {"replay": tf.Variable(values)}

    def write() -> None:
        with (folder / "plain").open("wb") as file:
            file.write(values)
            os.fsync(file.fileno())

    yield "saving a checkpoint", lambda: checkpoint_file.write(path, variables, {}), write
    # Touching the file has its checksum worked out again.
    yield "restoring it", lambda: (path.touch(), checkpoint_file.restore(path, variables)), path.read_bytes


def exports(large: bool, folder: Path) -> Iterator[tuple[str, Job, None]]:
    spec = tfrl.specs.time_step_spec(tf.TensorSpec([84, 84, 4], tf.uint8) if large else tf.TensorSpec([11]))
    policy = tfrl.agents.DqnAgent(spec, tfrl.specs.BoundedTensorSpec([], tf.int64, 0, 17)).policy
    yield "exporting a SavedModel", lambda: tfrl.export_policy(policy, folder / "policy"), None
    yield "exporting for LiteRT", lambda: tfrl.export_litert(policy, folder / "policy.tflite"), None


def logs(large: bool, folder: Path) -> Iterator[tuple[str, Job, Job | None]]:
    rows = 500_000 if large else 1000
    write_log(path := folder / "log.csv", rows)
    yield "reading a CSV log", lambda: tfrl.Log(path, "feature_*"), lambda: pd.read_csv(path)
    x, action, reward = RANDOM.normal(size=(rows, 20)), RANDOM.integers(5, size=rows), RANDOM.random(rows)
    chances = np.full(rows, 0.2)
    yield "the four bandit estimates", lambda: estimate_bandit(action, reward, chances, [0.2] * 5, x), None
    steps = {"observation": x, "action": action, "reward": reward, "terminal": np.arange(rows) % 20 == 19}
    steps = {name: column[: rows // 25 if large else rows] for name, column in steps.items()}
    yield "fitted Q evaluation", lambda: tfrl.estimate(steps, observation="observation", terminal="terminal"), None


def main() -> None:
    tfrl.use_threads(0)
    for part in (augmentations, checkpoints, exports, logs):
        with tempfile.TemporaryDirectory() as folder:
            small = [milliseconds(job) for _, job, _ in part(False, Path(folder))]
            for quick, (name, job, floor) in zip(small, part(True, Path(folder)), strict=True):
                times = quick, milliseconds(job), floor and milliseconds(floor)
                cells = [f"{x:,.{0 if x > 20 else 2 if x < 2 else 1}f}" if x else "" for x in times]
                publish("speed.md", ["part", "small, ms", "large, ms", "the plain job, ms"], [[name, *cells]])


if __name__ == "__main__":
    main()
