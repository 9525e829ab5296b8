"""Trains shipped configs on seeds that were not used for tuning, and writes docs/learning.md's table and curves."""

import csv
import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from benchmarks.runs import DOCS, chosen, forks, publish

SEEDS = range(100, 105)  # Tune on seeds below 100.
DATA = os.environ.get("TFRL_DATA", "data")  # The folder with the expert logs.
DRAWN = "benchmarks.drawn_pendulum:DrawnPendulum-v0"


class Task(NamedTuple):
    gymnasium_id: str
    target: float
    reference: str = ""
    config: str | None = None  # If it is not the row's name.
    bindings: tuple[str, ...] = ()


def on_gymnasium(gymnasium_id: str, target: float, config: str) -> Task:
    return Task(
        gymnasium_id,
        target,
        "",
        config,
        (f"GymnasiumEnvironment.id_or_factory = {gymnasium_id!r}", "Run.threads = 1"),
    )


TASKS = {
    "qrdqn_cartpole": Task("CartPole-v1", 475, "500 in 50,000"),
    "qrdqn_acrobot": Task("Acrobot-v1", -85, "-69 in 100,000"),
    "qrdqn_mountaincar": Task("MountainCar-v0", -115, "-106 in 120,000"),
    "simple_q_cartpole": Task("CartPole-v1", 475, "500 in 50,000"),
    "simple_ac_cartpole": Task("CartPole-v1", 475, "500 in 500,000"),
    "ppo_cartpole": Task("CartPole-v1", 475, "500 in 100,000"),
    "ppo_pendulum": Task("Pendulum-v1", -200, "-172 in 100,000"),
    "ppo_lunarlander": Task("LunarLander-v3", 230, "242 in 1,000,000"),
    "sac_pendulum": Task("Pendulum-v1", -165, "-157 in 20,000"),
    "tqc_pendulum": Task("Pendulum-v1", -165, "-151 in 20,000"),
    "qrdqn_frozenlake": on_gymnasium("FrozenLake-v1", 0.7, "qrdqn_gymnasium"),
    "qrdqn_taxi": on_gymnasium("Taxi-v4", 7, "qrdqn_gymnasium"),
    "cql_cartpole": Task("CartPole-v1", 475, "495", bindings=(f"Log.source = '{DATA}/expert_cartpole.npz'",)),
    "cql_pendulum": Task("Pendulum-v1", -200, "-150", bindings=(f"Log.source = '{DATA}/expert_pendulum.npz'",)),
    "drq_pendulum_pixels": Task(DRAWN, -300),
    "drq_unaugmented": Task(DRAWN, -300, "", "drq_pendulum_pixels", ("SacAgent.augmentation = None",)),
}


def train(name: str, seed: int) -> tuple[float, dict[int, float]]:
    """The export's score on Gymnasium's own environment, and the evaluation curve."""
    from tfrl.training import experiment

    task = TASKS[name]
    with tempfile.TemporaryDirectory() as root:
        experiment.train(root, [task.config or name], [*task.bindings, "Trainer.progress = False"], seed=seed)
        score = experiment.evaluate(root, 100, seed, task.gymnasium_id)
        with Path(root, "metrics.csv").open() as file:
            curve = {int(row["steps"]): float(row["eval_return"]) for row in csv.DictReader(file) if row["eval_return"]}
    return score["return_mean"], curve


def draw(config: str, curves: Sequence[dict[int, float]]) -> None:
    figure = Figure(figsize=(4.6, 3), layout="constrained")
    axes = figure.subplots()
    for seed, curve in zip(SEEDS, curves, strict=True):
        axes.plot(list(curve), list(curve.values()), linewidth=1, label=f"seed {seed}")
    axes.axhline(TASKS[config].target, color="black", linestyle=":", label="target")
    axes.set(title=config, xlabel="steps", ylabel="evaluation return")
    axes.legend(fontsize="small")
    figure.savefig(DOCS / f"images/{config}.png")


def row(name: str, scores: Sequence[float], curves: Sequence[dict[int, float]]) -> list[str]:
    task = TASKS[name]
    reached = f"{sum(score >= task.target for score in scores)} of {len(scores)}"
    listed = ", ".join(f"{score:.{2 if abs(task.target) < 10 else 1}f}" for score in scores)
    return [f"`{name}`", f"{max(curves[0]):,}", listed, f"{task.target}", reached, task.reference]


def main() -> None:
    header = ["config", "steps", "score of each seed", "target", "reached", "reference"]
    with ProcessPoolExecutor(mp_context=forks(), max_tasks_per_child=1) as pool:
        runs = {name: pool.map(train, [name] * len(SEEDS), SEEDS) for name in chosen(__doc__, "config", TASKS)}
        for name, results in runs.items():
            scores, curves = zip(*results, strict=True)
            draw(name, curves)
            publish("learning.md", header, [row(name, scores, curves)])


if __name__ == "__main__":
    main()
