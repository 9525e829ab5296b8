"""Processes that warm up, and then work for a stretch whenever asked. So rivals can take turns on a machine whose
speed drifts, and meet the same conditions.
"""

import contextlib
import csv
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import NoReturn

import numpy as np

from benchmarks.peers import MARK
from benchmarks.runs import CONFIGS, write_episodes

Work = tuple[float, float]  # Steps, and the seconds that they took.
Stretch = Callable[[], Work]
Contender = contextlib.AbstractContextManager[Stretch]
PEERS_PROGRAM = Path(__file__).with_name("peers.py")
REPEATS, TURNS = 3, 5  # Measurements, and the stretches that make up each.
_ENOUGH_SECONDS = 4  # Of one measurement. Some work comes only in long stretches.
_POLL_SECONDS = 0.01


@contextlib.contextmanager
def asked(*command: object, **variables: str) -> Iterator[Stretch]:
    """A program that ends in `peers.take_turns`, with these environment variables."""
    with (
        tempfile.TemporaryDirectory() as scratch,  # A process that is killed leaves its own.
        _running(command, stdin=PIPE, stdout=PIPE, env=os.environ | variables | {"TMPDIR": scratch}) as (process, fail),
    ):

        def answer() -> Work:
            _, steps, seconds = (next((line for line in process.stdout if line.startswith(MARK)), "") or fail()).split()
            return float(steps), float(seconds)

        def stretch() -> Work:
            print(file=process.stdin, flush=True)
            return answer()

        answer()
        yield stretch


def peer_settings(threads: int) -> dict[str, str]:
    """Environment variables. They tune glibc's allocator as `tfrl.use_threads` does, which PyTorch gains much from."""
    allocator = {"MALLOC_TOP_PAD_": str(1 << 26), "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
    return {"OMP_NUM_THREADS": str(threads), **allocator}


def peer(python: object, function: str, workload: str, threads: int) -> Contender:
    return asked(python, PEERS_PROGRAM, function, workload, **peer_settings(threads))


@contextlib.contextmanager
def training(workload: str, *flags: str, after: int = 0) -> Iterator[Stretch]:
    """`tfrl train`, frozen between stretches, which share out the run from the first update logged `after` a step."""
    with tempfile.TemporaryDirectory() as root:
        if workload == "cql_offline":
            write_episodes(log := Path(root, "log.npz"))
            flags += (f"--gin_param=Log.source={str(log)!r}",)
        command = sys.executable, "-m", "tfrl", "train", f"--gin_file={CONFIGS / workload}.gin", f"--root_dir={root}"
        with _running((*command, *flags), stdout=DEVNULL) as (process, fail):
            rows = csv.DictReader(_followed(Path(root, "metrics.csv"), lambda: process.poll() is None or fail()))
            steps = (int(row["steps"]) for row in rows if row["loss"])

            def run_to(stop: float) -> int:
                process.send_signal(signal.SIGCONT)
                reached = next(step for step in steps if step >= stop)
                process.send_signal(signal.SIGSTOP)
                return reached

            def stretch() -> Work:
                nonlocal done
                before, start = done, time.perf_counter()
                if done < (stop := next(stops)):
                    done = run_to(stop)
                return done - before, time.perf_counter() - start

            done = run_to(after + 1)
            total = int(re.search(r"^Run.steps = (\d+)", Path(root, "config.gin").read_text(), re.MULTILINE)[1])
            stops = iter(np.linspace(done, total, REPEATS * TURNS + 1)[1:])
            yield stretch


def median_rates(*contenders: Contender) -> list[float]:
    with contextlib.ExitStack() as stack:
        with ThreadPoolExecutor(os.cpu_count()) as pool:  # Warming up is not timed.
            stretches = list(pool.map(stack.enter_context, contenders))
        return np.median([_rates(stretches) for _ in range(REPEATS)], axis=0).tolist()


def _rates(stretches: list[Stretch]) -> np.ndarray:
    steps, seconds = totals = np.zeros([2, len(stretches)])
    for _ in range(TURNS):
        for place in np.flatnonzero(seconds < _ENOUGH_SECONDS):
            totals[:, place] += stretches[place]()
    return steps / seconds


@contextlib.contextmanager
def _running(command: tuple, **options) -> Iterator[tuple[Popen, Callable[[], NoReturn]]]:
    """The process, and a function that ends the benchmark with its errors."""

    def fail() -> NoReturn:
        errors.seek(0)
        sys.exit(f"{' '.join(process.args)} failed:\n{errors.read()}")

    with (
        tempfile.TemporaryFile("w+") as errors,
        # In a session of its own, or the SIGCONT that a shell's job gets would thaw it out of turn.
        Popen([str(part) for part in command], stderr=errors, text=True, start_new_session=True, **options) as process,
    ):
        try:
            yield process, fail
        finally:
            process.kill()


def _followed(path: Path, check: Callable[[], object]) -> Iterator[str]:
    """The lines of a file that is still being written. `check` is called while there is none."""
    while not path.exists():
        check()
        time.sleep(_POLL_SECONDS)
    with path.open() as file:
        while True:
            yield from iter(file.readline, "")
            check()
            time.sleep(_POLL_SECONDS)
