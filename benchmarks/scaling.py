"""Measures what docs/scaling.md reports, and checks that sweeps and workers survive a kill."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import psutil
from matplotlib.figure import Figure

from benchmarks.contenders import median_rates, training
from benchmarks.runs import CONFIGS, DOCS, chosen, publish, tfrl
from tfrl.sweeps.cluster import private_ray

COMMAND, CARTPOLE = [sys.executable, "-m", "tfrl"], f"--gin_file={CONFIGS}/scaling.gin"


def environments(root: Path) -> None:
    """Each size gets the same 16 updates a rollout, as large runs do."""
    sizes = [4**n for n in range(7)]
    flags = [f"--gin_param={x}" for x in ("RolloutFeed.length=16", "Trainer.log_interval=65536", "Run.threads=0")]
    rates = [
        median_rates(
            training("ppo", *flags, f"--gin_param=CartPole.batch_size={n}", f"--steps={65536 * min(16, 4 + n)}")
        )[0]
        for n in sizes
    ]
    publish(
        "scaling.md",
        ["environments", "steps a second"],
        [[f"{n:,}", f"{x:,.0f}"] for n, x in zip(sizes, rates, strict=True)],
    )
    figure = Figure(figsize=(4.6, 3), layout="constrained")
    figure.subplots(subplot_kw={"xlabel": "compiled environments", "ylabel": "steps a second"}).loglog(
        sizes, rates, "o-"
    )
    figure.savefig(DOCS / "images/environments.png")


def sweep(root: Path) -> None:
    """8 seeds one after another, then as a sweep. Then on two nodes, one of which is killed."""
    start = time.perf_counter()
    for seed in range(8):
        tfrl("train", CARTPOLE, f"--root_dir={root}/alone/seed-{seed}", f"--seed={seed}")
    apart, start = time.perf_counter() - start, time.perf_counter()
    tfrl("sweep", CARTPOLE, f"--root_dir={root}/local", "--seeds=0,1,2,3,4,5,6,7")
    swept = time.perf_counter() - start
    publish(
        "scaling.md",
        ["8 seeds of `qrdqn_cartpole`", "seconds"],
        [["one after another", f"{apart:.0f}"], ["`tfrl sweep`", f"{swept:.0f}"]],
    )

    with private_ray():
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 10**8, "resources": {"TPU": 0}}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            doomed = cluster.add_node(**node)
            flags = [f"--root_dir={root}/cluster", "--seeds=0,1,2", "--gin_param=Trainer.checkpoint_seconds=0.1"]
            running = subprocess.Popen([*COMMAND, "sweep", CARTPOLE, *flags, f"--address={cluster.address}"])
            wait_for(lambda: all(checkpoint(root / f"cluster/seed-{seed}") > 0 for seed in (0, 1)), running)
            raylet = psutil.Process(doomed.all_processes["raylet"][0].process.pid)
            for process in [*raylet.children(recursive=True), raylet]:
                process.kill()
            assert running.wait() == 0
        finally:
            cluster.shutdown()
    for folder in [*root.glob("local/seed-*"), *root.glob("cluster/seed-*")]:
        assert (folder / "metrics.csv").read_text() == (root / "alone" / folder.name / "metrics.csv").read_text(), (
            folder
        )
    started = [len(list(folder.glob("events.*"))) for folder in sorted(root.glob("cluster/seed-*"))]
    print(f"Every trial equals its run alone. On the cluster they were started {started} times.")


def workers(root: Path) -> None:
    """Two workers learn CartPole. One is killed on the way, and both are started again."""

    def start() -> list[subprocess.Popen]:
        with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
            cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
        flags = [
            f"--root_dir={root}",
            "--gin_param=Run.strategy='multi_worker'",
            "--gin_param=Trainer.checkpoint_seconds=2",
        ]
        configs = (json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(2))
        return [
            subprocess.Popen([*COMMAND, "train", CARTPOLE, *flags], env=os.environ | {"TF_CONFIG": x}) for x in configs
        ]

    chief, other = start()
    wait_for(lambda: checkpoint(root) > 10_000, chief)
    other.kill()
    killed = time.perf_counter()
    print(f"The chief exited with status {chief.wait()}, {time.perf_counter() - killed:.0f} s after the kill.")
    assert [worker.wait() for worker in start()] == [0, 0]
    ours, theirs = (
        h5py.File(max(x.glob("checkpoints/step-*")))["variables/agent/q_network"] for x in (root, root / "replicas/1")
    )
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)
    summary = json.loads((root / "summary.json").read_text())
    print(f"The weights are identical, and the return is {summary['return_mean']}.")
    publish(
        "scaling.md", ["`qrdqn_cartpole`", "milliseconds an update"], [["two workers on loopback", per_update(root)]]
    )


def mirrored(root: Path) -> None:
    for name, strategy in (("alone", None), ("two mirrored replicas", "mirrored")):
        tfrl("train", CARTPOLE, f"--root_dir={root / name}", f"--gin_param=Run.strategy={strategy!r}")
        publish("scaling.md", ["`qrdqn_cartpole`", "milliseconds an update"], [[name, per_update(root / name)]])


def per_update(root: Path) -> str:
    """With the 4 steps that go with it: the median over the logged rows."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(root), {"scalars": 0}).Reload().Scalars("steps_per_second")
    return f"{4000 / np.median([event.value for event in events]):.2f}"


def checkpoint(root: Path) -> int:
    return max((int(path.stem[5:]) for path in root.glob("checkpoints/step-*")), default=0)


def wait_for(condition, process: subprocess.Popen) -> None:
    while not condition():
        assert process.poll() is None
        time.sleep(0.02)


if __name__ == "__main__":
    for job in chosen(__doc__, "part", ["environments", "sweep", "workers", "mirrored"]):
        with tempfile.TemporaryDirectory() as folder:
            globals()[job](Path(folder))
