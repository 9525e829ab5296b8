"""Times the `tfrl train` command and its peers on the same work, and writes the table in docs/speed.md.

Run it on a quiet machine. The first run installs the peers, each in a virtual environment under ~/.cache/tfrl/peers.
"""

import collections
import contextlib
import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.calls import CALLS, LOOPS
from benchmarks.contenders import PEERS_PROGRAM, Contender, Work, asked, median_rates, peer, peer_settings, training
from benchmarks.runs import DOCS, chosen, output, publish, tfrl

SOLVED = 475
PACKAGES = {
    "torch": ["torch==2.13.0", "stable-baselines3", "sb3-contrib", "d3rlpy"],
    "sbx": ["torch==2.13.0", "sbx-rl"],
    "rejax": ["rejax", "gymnax==0.0.9"],
    "tf_agents": ["tf-agents==0.19.0", "tensorflow==2.15.*"],
}
PYTHONS = {"tf_agents": "python3.11"}  # The last that TensorFlow 2.15 has a build for.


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


class Workload(NamedTuple):
    peers: list[str]
    must: float | None = None
    aim: float | None = None
    lighter: str | None = None  # A peer that does less work. It sets no ratio, but the aim is a multiple of it.
    peers_do: str | None = None  # Another workload that is the same work, for the peers.
    label: str | None = None  # In the chart.

    @property
    def all_peers(self) -> list[str]:
        return [*self.peers, self.lighter] if self.lighter else self.peers


BANDITS, SB3, BASELINES = ["TF-Agents"], ["SB3"], ["SB3", "SBX"]
WORKLOADS = {
    "dqn_small": Workload(["rejax", *BASELINES], 8, 2, "rejax with a replay of 2,000", label="DQN"),
    "dqn_gymnasium": Workload(BASELINES, 3, 6, peers_do="dqn_small", label="DQN on a Python environment"),
    "python_trainer": Workload(["rejax"], peers_do="dqn_small"),
    "qr_small": Workload(["SB3", "d3rlpy"], 10, 20, label="QR-DQN, 32 quantiles"),
    "qr_wide": Workload(["SB3", "d3rlpy"], 25, 50, label="QR-DQN, 200 quantiles"),
    "qr_pixels": Workload(["d3rlpy"], 2, 4, label="QR-DQN from pixels"),
    "cql_offline": Workload(["d3rlpy"], 3, 6, label="CQL from a log"),
    "tqc": Workload(BASELINES, 1.5, label="TQC"),
    "tqc_bfloat16": Workload(["SBX"], None, 2, "rejax's SAC", peers_do="tqc"),
    "ppo": Workload(["rejax", *BASELINES], 1, 2, label="PPO"),
    "ppo_gymnasium": Workload(BASELINES, peers_do="ppo", label="PPO on a Python environment"),
    "linucb_small": Workload(BANDITS, 8, 20, label="LinUCB, 5 arms"),
    "changepoint_small": Workload(BANDITS, 2, peers_do="linucb_small"),
    "linucb_wide": Workload(BANDITS, 3, 10, label="LinUCB, 32 arms"),
    "changepoint_wide": Workload(BANDITS, 2, peers_do="linucb_wide"),
    "first_result": Workload(SB3, 2, 5, label="start to a solved CartPole"),
    "dqn_odd": Workload(["rejax"]),
    "qr_dict": Workload(SB3),
    "ppo_many": Workload(["rejax"]),
    "ppo_wide": Workload(["rejax", "SB3"]),
    **dict.fromkeys(["sac_small", "sac_wide"], Workload(["rejax's SAC", "SBX"])),
    "driver_loop": Workload(["TF-Agents' DQN"]),
    "agent_train": Workload(SB3),
    **dict.fromkeys(
        ["policy_action", "saved_model_latency", "litert_latency"], Workload(SB3, peers_do="policy_action")
    ),
    **dict.fromkeys(["saved_model_batch", "litert_batch"], Workload(SB3, peers_do="saved_model_batch")),
    **dict.fromkeys(["returns_short", "returns_long"], Workload(["a PyTorch loop"])),
    "random_shift": Workload(["PyTorch pad and crop"]),
}


@functools.cache
def interpreter(environment: str) -> Path:
    folder = Path.home() / ".cache/tfrl/peers" / environment
    if not folder.exists():
        output(PYTHONS.get(environment, sys.executable), "-m", "venv", folder)
    output(folder / "bin/python", "-m", "pip", "install", *PACKAGES[environment])
    return folder / "bin/python"


def our_first_result() -> None:
    with tempfile.TemporaryDirectory() as root:
        tfrl("train", "--gin_file=qrdqn_cartpole", f"--root_dir={root}")
        if (score := json.loads(Path(root, "summary.json").read_text())["return_mean"]) < SOLVED:
            sys.exit(f"qrdqn_cartpole reached only {score}")


def from_the_start(job: Callable[[], object]) -> Contender:
    def one_run() -> Work:
        start = time.perf_counter()
        job()
        return 1, time.perf_counter() - start

    return contextlib.nullcontext(one_run)


def ours(workload: str) -> Contender:
    if workload == "first_result":
        return from_the_start(our_first_result)
    return (
        asked(sys.executable, "-m", "benchmarks.calls", workload) if workload in CALLS | LOOPS else training(workload)
    )


def theirs(name: str, workload: str, threads: int) -> Contender:
    python = interpreter(PEERS[name].environment)
    if workload == "first_result":
        return from_the_start(lambda: output(python, PEERS_PROGRAM, workload, env=os.environ | peer_settings(threads)))
    return peer(python, PEERS[name].function, workload, threads)


def race(task: str, names: list[str]) -> dict[str, float]:
    """The rates of workloads that are all one task for the peers, and of each peer with its better thread count."""
    peers = {name for work in map(WORKLOADS.get, names) for name in work.all_peers}
    entrants = [(name, ours(name)) for name in names]
    entrants += [(name, theirs(name, task, threads)) for name in sorted(peers) for threads in {1, os.cpu_count()}]
    medians = median_rates(*(contender for _, contender in entrants))
    return dict(sorted(zip([name for name, _ in entrants], medians, strict=True)))  # The best of a name comes last.


def row(name: str, rates: dict[str, float]) -> list[str]:
    def show(rate: float) -> str:
        return f"{1 / rate:.1f} s" if name == "first_result" else f"{rate:,.{0 if rate > 100 else 1}f}"

    def verdict(target: float | None, ratio: float) -> str:
        return f"{target}x: {'met' if ratio >= target else 'missed'}" if target else ""

    work, own = WORKLOADS[name], rates[name]
    listed = "; ".join(f"{rival}: {show(rates[rival])}" for rival in work.all_peers)
    ratio = own / max(rates[rival] for rival in work.peers)
    aim = verdict(work.aim, own / rates[work.lighter] if work.lighter else ratio)
    aim = aim.replace(":", " the last peer:") if work.lighter else aim
    return [f"`{name}`", show(own), listed, f"{ratio:.{1 if ratio >= 1.2 else 2}f}x", verdict(work.must, ratio), aim]


def draw(table: dict[str, list[str]]) -> None:
    ratios = {work.label: float(table[f"`{name}`"][3][:-1]) for name, work in WORKLOADS.items() if work.label}
    labels = sorted(ratios, key=ratios.get)
    figure = Figure(figsize=(7, 3.8), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(labels, [ratios[label] - 1 for label in labels], left=1)
    axes.bar_label(bars, [f"{ratios[label]:g}x" for label in labels], padding=3)
    axes.set(
        xscale="log", xlabel="times as fast as the fastest peer, on 2 CPU cores", xlim=(1, 2 * max(ratios.values()))
    )
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "images/speed.png", dpi=110)


def main() -> None:
    tasks = collections.defaultdict(list)
    for name in chosen(__doc__, "workload", WORKLOADS):
        tasks[WORKLOADS[name].peers_do or name].append(name)
    header = ["workload", "tfrl", "peers", "ratio", "must", "aim"]
    for task, names in tasks.items():
        rates = race(task, names)
        table = publish("speed.md", header, [row(name, rates) for name in names])
    draw(table)


if __name__ == "__main__":
    main()
