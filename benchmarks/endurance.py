"""Runs `tfrl train` for an hour, then stops it with SIGTERM, and writes the table in docs/faults.md."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.faults import logged_steps
from benchmarks.runs import publish

SAMPLES = 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60)
    minutes, rows = parser.parse_args().minutes, []
    with tempfile.TemporaryDirectory() as root:
        flags = ["--gin_file=qrdqn_cartpole", f"--root_dir={root}", f"--steps={10**12}"]
        run = subprocess.Popen([sys.executable, "-m", "tfrl", "train", *flags])
        for sample in range(1, SAMPLES + 1):
            time.sleep(60 * minutes / SAMPLES)
            memory = psutil.Process(run.pid).memory_info().rss
            disk = sum(path.stat().st_size for path in Path(root).rglob("*"))
            figures = f"{logged_steps(Path(root)):,}", f"{memory / 1e6:,.0f} MB", f"{disk / 1e6:.1f} MB"
            rows.append([f"{sample * minutes / SAMPLES:g}", *figures])
        start = time.perf_counter()
        run.terminate()
        assert run.wait() == 143
    publish("faults.md", ["minutes", "steps", "resident memory", "run folder"], rows)
    print(f"It saved and stopped {time.perf_counter() - start:.1f} s after SIGTERM.")


if __name__ == "__main__":
    main()
