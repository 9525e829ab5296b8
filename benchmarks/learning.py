"""Trains shipped configs on seeds that were not used for tuning, and writes docs/learning.md's table and curves."""

import csv
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.runs import DOCS, chosen, publish, tfrl

SEEDS = range(100, 105)  # Tune on seeds below 100.
DATA = os.environ.get("TFRL_DATA", "data")  # The folder with the expert logs.
DRAWN = "benchmarks.drawn_pendulum:DrawnPendulum-v0"


class Task(NamedTuple):
    gymnasium_id: str
    target: float
    reference: float | None
    config: str | None = None  # If it is not the row's name.
    bindings: tuple[str, ...] = ()


def on_gymnasium(gymnasium_id: str, target: float, config: str) -> Task:
    return Task(
        gymnasium_id,
        target,
        None,
        config,
        (f"GymnasiumEnvironment.id_or_factory = {gymnasium_id!r}", "Run.threads = 1"),
    )


TASKS = {
    "qrdqn_cartpole": Task("CartPole-v1", 475, 500),
    "qrdqn_acrobot": Task("Acrobot-v1", -85, -69),
    "qrdqn_mountaincar": Task("MountainCar-v0", -115, -106),
    "simple_q_cartpole": Task("CartPole-v1", 475, 500),
    "simple_ac_cartpole": Task("CartPole-v1", 475, 500),
    "ppo_cartpole": Task("CartPole-v1", 475, 500),
    "ppo_pendulum": Task("Pendulum-v1", -200, -172),
    "ppo_lunarlander": Task("LunarLander-v3", 230, 242),
    "sac_pendulum": Task("Pendulum-v1", -165, -157),
    "tqc_pendulum": Task("Pendulum-v1", -165, -151),
    "qrdqn_frozenlake": on_gymnasium("FrozenLake-v1", 0.7, "qrdqn_gymnasium"),
    "qrdqn_taxi": on_gymnasium("Taxi-v4", 7, "qrdqn_gymnasium"),
    "cql_cartpole": Task("CartPole-v1", 475, 495, bindings=(f"Log.source = '{DATA}/expert_cartpole.npz'",)),
    "cql_pendulum": Task("Pendulum-v1", -200, -150, bindings=(f"Log.source = '{DATA}/expert_pendulum.npz'",)),
    "drq_pendulum_pixels": Task(DRAWN, -300, None),
    "drq_unaugmented": Task(DRAWN, -300, None, "drq_pendulum_pixels", ("SacAgent.augmentation = None",)),
}


def train(config: str, seed: int) -> tuple[float, dict[int, float]]:
    """The export's score on Gymnasium's own environment, and the evaluation curve."""
    with tempfile.TemporaryDirectory() as root:
        flags = f"--root_dir={root}", f"--seed={seed}"
        bindings = (f"--gin_param={binding}" for binding in TASKS[config].bindings)
        tfrl("train", f"--gin_file={TASKS[config].config or config}", *flags, *bindings)
        score = json.loads(tfrl("evaluate", *flags, f"--env={TASKS[config].gymnasium_id}", "--episodes=100", "--json"))
        with Path(root, "metrics.csv").open() as file:
            curve = {int(row["steps"]): float(row["eval_return"]) for row in csv.DictReader(file) if row["eval_return"]}
    return score["return_mean"], curve


def draw(config: str, curves: list[dict[int, float]]) -> None:
    figure = Figure(figsize=(4.6, 3), layout="constrained")
    axes = figure.subplots()
    for seed, curve in zip(SEEDS, curves, strict=True):
        axes.plot(list(curve), list(curve.values()), linewidth=1, label=f"seed {seed}")
    axes.axhline(TASKS[config].target, color="black", linestyle=":", label="target")
    axes.set(title=config, xlabel="steps", ylabel="evaluation return")
    axes.legend(fontsize="small")
    figure.savefig(DOCS / f"images/{config}.png")


def measure(config: str) -> list[str]:
    task = TASKS[config]
    scores, curves = zip(*(train(config, seed) for seed in SEEDS), strict=True)
    draw(config, curves)
    reached = f"{sum(score >= task.target for score in scores)} of {len(scores)}"
    listed = ", ".join(f"{score:.1f}" for score in scores)
    return [f"`{config}`", f"{max(curves[0]):,}", listed, f"{task.target}", reached, f"{task.reference or ''}"]


def main() -> None:
    for config in chosen(__doc__, "config", TASKS):
        publish(
            "learning.md",
            ["config", "steps", "score of each seed", "target", "reached", "reference"],
            [measure(config)],
        )


if __name__ == "__main__":
    main()
