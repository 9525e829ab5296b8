"""Times the `tfrl train` command and its peers on the same work, and writes the table in docs/speed.md.

Run it on a quiet machine. The first run installs the peers, each in a virtual environment under ~/.cache/tfrl/peers.
"""

import functools
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.calls import CALLS
from benchmarks.runs import CONFIGS, chosen, output, publish, tfrl

REPEATS, SOLVED = 3, 475
PACKAGES = {
    "torch": ["torch==2.13.0", "stable-baselines3", "sb3-contrib", "d3rlpy"],
    "sbx": ["torch==2.13.0", "sbx-rl"],
    "rejax": ["rejax", "gymnax==0.0.9"],
    "tf_agents": ["tf-agents==0.19.0", "tensorflow==2.15.*"],  # These need Python 3.11.
}


class Peer(NamedTuple):
    function: str  # In peers.py.
    environment: str  # In PACKAGES.


PEERS = {
    "SB3": Peer("sb3", "torch"),
    "d3rlpy": Peer("d3rlpy", "torch"),
    "SBX": Peer("sbx", "sbx"),
    "rejax": Peer("rejax", "rejax"),
    "rejax with a replay of 2,000": Peer("rejax_small_replay", "rejax"),
    "rejax's SAC": Peer("rejax_sac", "rejax"),
    "a PyTorch loop": Peer("pytorch_returns", "torch"),
    "PyTorch pad and crop": Peer("pytorch_shift", "torch"),
    "TF-Agents": Peer("tf_agents", "tf_agents"),
    "TF-Agents' DQN": Peer("tf_agents_loop", "tf_agents"),
}
# Each workload's peers. The second list holds any that do less work, which are shown but set no ratio.
WORKLOADS = {
    "dqn_small": (["rejax", "SB3", "SBX"], ["rejax with a replay of 2,000"]),
    "dqn_gymnasium": (["SB3", "SBX"], []),
    "qr_small": (["SB3", "d3rlpy"], []),
    "qr_wide": (["SB3", "d3rlpy"], []),
    "qr_pixels": (["d3rlpy"], []),
    "cql_offline": (["d3rlpy"], []),
    "tqc": (["SBX", "SB3"], ["rejax's SAC"]),
    "tqc_bfloat16": (["SBX"], []),
    "ppo": (["rejax", "SB3", "SBX"], []),
    "ppo_gymnasium": (["SB3", "SBX"], []),
    **dict.fromkeys(["linucb_small", "linucb_wide", "changepoint_small", "changepoint_wide"], (["TF-Agents"], [])),
    **dict.fromkeys(["returns_short", "returns_long"], (["a PyTorch loop"], [])),
    "random_shift": (["PyTorch pad and crop"], []),
    "driver_loop": (["TF-Agents' DQN"], []),
    **dict.fromkeys(["litert_latency", "saved_model_latency"], (["SB3"], [])),
    "first_result": (["SB3"], []),
}


@functools.cache
def interpreter(environment: str) -> Path:
    folder = Path.home() / ".cache/tfrl/peers" / environment
    if not folder.exists():
        output(sys.executable, "-m", "venv", folder)
    output(folder / "bin/python", "-m", "pip", "install", *PACKAGES[environment])
    return folder / "bin/python"


def run_peer(name: str, workload: str, threads: int) -> float:
    function, environment = PEERS[name]
    command = interpreter(environment), Path(__file__).with_name("peers.py"), function, workload
    return float(output(*command, env=os.environ | {"OMP_NUM_THREADS": str(threads)}).split()[-1])


def steps_a_second(workload: str, *flags: str, after: int = 0) -> float:
    """The rate from the first row logged `after` that step to the last: with logging, and without compiling."""
    with tempfile.TemporaryDirectory() as root:
        if workload == "cql_offline":
            random, log = np.random.default_rng(0), Path(root, "log.npz")
            rows = {"observation": random.normal(size=(1000, 4)), "action": random.integers(2, size=1000)}
            np.savez(log, **rows, reward=np.ones(1000), terminal=np.arange(1, 1001) % 200 == 0)
            flags += (f"--gin_param=Log.source={str(log)!r}",)
        tfrl("train", f"--gin_file={CONFIGS / workload}.gin", f"--root_dir={root}", *flags)
        events = EventAccumulator(root, {"tensors": 0}).Reload().Tensors("updates")
    first, *_, last = (event for event in events if event.step > after)
    return (last.step - first.step) / (last.wall_time - first.wall_time)


def first_result() -> None:
    with tempfile.TemporaryDirectory() as root:
        tfrl("train", "--gin_file=qrdqn_cartpole", f"--root_dir={root}")
        if (score := json.loads(Path(root, "summary.json").read_text())["return_mean"]) < SOLVED:
            sys.exit(f"qrdqn_cartpole reached only {score}")


def runs_a_second(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return 1 / (time.perf_counter() - start)


def peer_rate(name: str, workload: str) -> float:
    """The median, with whichever thread count suits the peer better."""
    interpreter(PEERS[name].environment)

    def rate(threads: int) -> float:
        job = functools.partial(run_peer, name, workload, threads)
        return runs_a_second(job) if workload == "first_result" else job()

    trials = {threads: rate(threads) for threads in {1, os.cpu_count()}}
    best = max(trials, key=trials.get)
    return statistics.median([trials[best], *(rate(best) for _ in range(REPEATS - 1))])


def measure(workload: str) -> list[str]:
    def ours() -> float:
        if workload in CALLS:
            return float(output(sys.executable, "-m", "benchmarks.calls", workload))
        return runs_a_second(first_result) if workload == "first_result" else steps_a_second(workload)

    def show(rate: float) -> str:
        return f"{1 / rate:.1f} s" if workload == "first_result" else f"{rate:,.{0 if rate > 100 else 1}f}"

    peers, lighter = WORKLOADS[workload]
    rate = statistics.median(ours() for _ in range(REPEATS))
    rates = {name: peer_rate(name, workload) for name in peers + lighter}
    listed = "; ".join(f"{name}: {show(value)}" for name, value in rates.items())
    return [f"`{workload}`", show(rate), listed, f"{rate / max(rates[name] for name in peers):.1f}x"]


def main() -> None:
    for workload in chosen(__doc__, "workload", WORKLOADS):
        publish("speed.md", ["workload", "tfrl", "peers", "ratio"], [measure(workload)])


if __name__ == "__main__":
    main()
