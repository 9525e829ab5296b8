"""Runs the compiled training loops on a machine that has JAX and a GPU, but no TensorFlow.

    python -m benchmarks.gpu dump FOLDER [CONFIG...]    # Where tfrl is installed.
    python -m benchmarks.gpu run FOLDER [CONFIG...]     # Where JAX, rejax and SB3 are. It uses the default device.

`run` prints a row of a table for each: how far it is from TensorFlow on a CPU, and its steps a second beside a peer's.
A shipped config is also trained to its end.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import stablehlo
from benchmarks.contenders import median_rates, peer
from benchmarks.runs import config_of, write_episodes

PEERS = {  # Each is a function of peers.py.
    **dict.fromkeys(["dqn_small", "ppo", "ppo_many", "ppo_cartpole_gpu"], "rejax"),
    **dict.fromkeys(["qr_small", "qr_wide", "tqc"], "sb3"),
    "sac_wide": "rejax_sac",
}
WORKLOADS = [*PEERS, "tqc_bfloat16", "cql_offline", "linucb_small", "linucb_wide", "changepoint_wide"]
WORKLOADS += ["qrdqn_cartpole", "tqc_pendulum_gpu", "drq_pendulum_pixels"]


def dump(name: str, folder: Path) -> None:
    from tfrl.training import experiment

    with tempfile.TemporaryDirectory() as root:
        write_episodes(log := Path(root, "log.npz"))
        run = experiment.configure([config := config_of(name)], [f"Log.source={str(log)!r}"])
        folder.mkdir(parents=True, exist_ok=True)
        stablehlo.save(run.build(root).loop, folder / f"{name}.npz", run.steps if config == name else None)


def row(name: str, folder: Path) -> str:
    loop = stablehlo.SavedLoop(folder / f"{name}.npz")
    cells = [f"`{name}`", f"{max(loop.differences().values()):.1%}", f"{loop.steps_a_second():,.0f}", "", ""]
    if name in PEERS:
        (rate,) = median_rates(peer(sys.executable, PEERS[name], name, os.cpu_count()))
        cells[3] = f"{PEERS[name]}: {rate:,.0f}"
    if loop.total:
        state, seconds = loop.until(loop.total)
        cells[4] = f"{np.mean(state['metrics/train_return/_finished'][:-1]):.0f} in {seconds:.1f} s"
    return f"| {' | '.join(cells)} |"


def main(action: str, folder: str, *names: str) -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The peers need some of the memory.
    for name in names or WORKLOADS:
        if action == "dump":
            dump(name, Path(folder))
        else:
            print(row(name, Path(folder)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[2:] and sys.argv[1] in ("dump", "run") else sys.exit(__doc__)
