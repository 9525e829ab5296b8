"""Kills runs with SIGKILL at random moments, resumes them, and writes the table in docs/faults.md.

One run of each kind is killed again and again, and at last finished. Its checkpoint and its `metrics.csv` must then
equal those of a run that nobody disturbed. The export, if there is one, must load after every kill.
"""

import collections
import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from benchmarks.runs import chosen, forks, publish, write_episodes


class Kind(NamedTuple):
    config: str
    stage: int  # Each start asks for so many more steps.
    kills: int = 25
    repeats: bool = True  # A Python environment's state is not saved, so its runs do not.


KINDS = {
    "off-policy": Kind("qrdqn_cartpole", 3000),
    "on-policy": Kind("ppo_cartpole", 15_000),
    "bandit": Kind("changepoint_piecewise", 20_000),
    "offline": Kind("cql_cartpole", 1000),
    "Python environment": Kind("qrdqn_gymnasium", 1000, kills=10, repeats=False),
}
MOMENTS = ("starting", "training", "checkpointing", "exporting", "scoring")


def command(arguments: list[str]) -> None:
    from tfrl.bin.cli import main

    sys.exit(main(arguments))


def load(root: Path) -> None:
    import tfrl

    policy = tfrl.load_policy(root)
    assert policy(np.zeros(policy.time_step_spec.observation.shape)) >= 0


def started(target: Callable, argument: object) -> multiprocessing.Process:
    process = forks().Process(target=target, args=[argument])
    process.start()
    return process


def finish(process: multiprocessing.Process) -> None:
    process.join()
    assert process.exitcode == 0


def train(kind: Kind, root: Path, steps: int, checkpoint_seconds: float) -> multiprocessing.Process:
    bindings = [f"Trainer.checkpoint_seconds={checkpoint_seconds}", "Trainer.progress=False", "Run.threads=1"]
    bindings += [f"Trainer.log_interval={kind.stage // 10}"]
    bindings += [f"Log.source='{root.parent / 'log.npz'}'"] * kind.config.startswith("cql")
    flags = [f"--gin_file={kind.config}", f"--root_dir={root}", f"--steps={steps}"]
    return started(command, ["train", *flags, *(f"--gin_param={binding}" for binding in bindings)])


def logged_steps(root: Path) -> int:
    lines = (root / "metrics.csv").read_text().split("\n")[1:-1] if (root / "metrics.csv").exists() else []
    return int(lines[-1].partition(",")[0]) if lines else 0


def kill(process: multiprocessing.Process, root: Path, moment: str, step: float, draw: random.Random) -> bool:
    """Waits for the run to pass `step` and reach the moment. Returns False if it ended first."""

    def exporting() -> bool:
        return any(root.glob(".policy.partial-*"))

    signs, delay = {
        "starting": ([], 3.0),
        "training": ([], 0.02),
        "checkpointing": ([lambda: any(root.glob("checkpoints/.*.partial"))], 0.005),
        "exporting": ([exporting], 0.2),
        "scoring": ([exporting, lambda: not exporting()], 0.005),
    }[moment]
    for sign in [lambda: logged_steps(root) >= step, *signs] if moment != "starting" else []:
        while process.is_alive() and not sign():
            time.sleep(0.002)
    time.sleep(draw.uniform(0, delay))
    process.kill()
    process.join()
    assert process.exitcode in (0, -9)
    return process.exitcode == -9


def state(root: Path) -> dict[str, np.ndarray]:
    with h5py.File(max(root.glob("checkpoints/*.h5"))) as file:
        names: list[str] = []
        file["variables"].visit(names.append)
        return {name: item[()] for name in names if isinstance(item := file["variables"][name], h5py.Dataset)}


def check_no_transition_spans_a_gap(root: Path) -> None:
    """In every step of CartPole, the cart moves by 0.02 of its speed."""
    stored, members = state(root), 4
    rows = stored["feed/replay/_added"] * members
    (words,) = (value[:rows] for name, value in stored.items() if "_joined" in name)
    step_type, seen = words[:, 0], words[:, 1:5].view(np.float32)
    before, after, inside = seen[:-members], seen[members:], step_type[:-members] != 2
    np.testing.assert_allclose(after[inside, 0], (before[:, 0] + 0.02 * before[:, 1])[inside], atol=1e-5)


def torment(kind: Kind, folder: Path, moments: list[str], seed: int = 0) -> collections.Counter:
    """Raises unless the run comes through. Returns the kills at each moment, and how many left a partial file."""
    write_episodes(folder / "log.npz")
    root, draw, counts, steps = folder / "killed", random.Random(seed), collections.Counter(), 0
    for moment in moments:
        killed = False
        while not killed:
            steps += kind.stage
            step = steps - kind.stage * draw.uniform(0.2, 1)
            killed = kill(train(kind, root, steps, checkpoint_seconds=0.05), root, moment, step, draw)
        counts.update([moment, *["partial"] * any(root.rglob(".*.partial*"))])
        if (root / "policy").exists():
            finish(started(load, root))
    finish(train(kind, root, steps + kind.stage, checkpoint_seconds=0.05))
    assert not any(root.rglob(".*.partial*"))
    if kind.repeats:
        finish(train(kind, whole := folder / "whole", steps + kind.stage, checkpoint_seconds=300))
        np.testing.assert_equal(state(root), state(whole))
        assert (root / "metrics.csv").read_bytes() == (whole / "metrics.csv").read_bytes()
    else:
        check_no_transition_spans_a_gap(root)
    return counts


def main() -> None:
    for name in chosen(__doc__, "kind", KINDS):
        kind, moments = KINDS[name], [MOMENTS[n % len(MOMENTS)] for n in range(KINDS[name].kills)]
        random.Random(name).shuffle(moments)
        with tempfile.TemporaryDirectory() as folder:
            counts = torment(kind, Path(folder), moments)
        outcome = "equal, bit for bit" if kind.repeats else "no transition spans a gap"
        row = [name, f"`{kind.config}`", str(kind.kills), str(counts["partial"]), outcome]
        publish("faults.md", ["kind", "config", "kills", "in the middle of a write", "in the end"], [row])


if __name__ == "__main__":
    main()
