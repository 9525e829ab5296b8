"""Times `bandit_from_log` on large CSV files beside pandas reading them, and writes the table in docs/logs.md."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.runs import publish


def write_log(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    weights = random.normal(size=(5, 20))
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            size = min(100_000, rows - start)
            x, action = random.standard_normal((size, 20), np.float32), random.integers(5, size=size)
            reward = np.float32(np.sum(x * weights[action], axis=1) + random.normal(size=len(x)))
            table = pa.table({f"feature_{i}": x[:, i] for i in range(20)} | {"action": action, "reward": reward})
            csv.write_csv(table, file, csv.WriteOptions(include_header=start == 0))


def cost(*arguments: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a Python process."""
    start, process = time.perf_counter(), subprocess.Popen([sys.executable, *arguments])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def measure(millions: int) -> list[str]:
    with tempfile.TemporaryDirectory() as root:
        write_log(path := Path(root, "log.csv"), millions * 10**6)
        theirs, _ = cost("-c", "import sys, pandas; pandas.read_csv(sys.argv[1])", str(path))
        bindings = [f"--gin_param=Log.source={str(path)!r}", "--gin_param=Log.holdout=0"]
        ours, memory = cost("-m", "tfrl", "train", "--gin_file=bandit_from_log", f"--root_dir={root}/run", *bindings)
    return [f"{millions},000,000", f"{ours:.1f} s", f"{memory:.2f} GB", f"{theirs:.1f} s"]


if __name__ == "__main__":
    publish(
        "logs.md", ["rows", "`tfrl train`", "its peak memory", "`pandas.read_csv`"], [measure(n) for n in (1, 3, 10)]
    )
