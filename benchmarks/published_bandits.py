"""Bandit problems with published results. It writes the two tables for them in docs/bandits.md."""

import argparse
import csv
import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from benchmarks.runs import publish
from tfrl.agents import bandits
from tfrl.environments.bandits import ClassificationBanditEnvironment, PiecewiseBernoulliEnvironment
from tfrl.execution import Compiler
from tfrl.training.feeds import LatestStepFeed
from tfrl.training.loop import TrainingLoop

FIRST_SEED = 100  # Tune on seeds below it.
# Each problem's means, and the regrets that Besson and Kaufmann (2019) report for GLR-klUCB and for an oracle.
BERNOULLI = {
    "one arm changes at a time": ([[3, 5, 9], [3, 2, 9], [3, 2, 1], [7, 2, 1], [7, 5, 1]], 74, 37),
    "all arms change": ([[4, 5, 9], [5, 4, 7], [6, 3, 5], [7, 2, 3], [8, 1, 1]], 113, 45),
}
MUSHROOM_AGENTS = {
    "`LinearUCBAgent(alpha=12, tikhonov_weight=6, add_bias=False)`": functools.partial(
        bandits.LinearUCBAgent, alpha=12, tikhonov_weight=6, add_bias=False
    ),
    "`LinearThompsonSamplingAgent(alpha=3, tikhonov_weight=2)`": functools.partial(
        bandits.LinearThompsonSamplingAgent, alpha=3, tikhonov_weight=2
    ),
    "`NeuralLinearAgent(alpha=5)`": functools.partial(bandits.NeuralLinearAgent, alpha=5.0),
    "`ChangePointLinearAgent()`": bandits.ChangePointLinearAgent,
}


def totals(make_world: Callable, make_agent: Callable, steps: int, runs: int, metric: str) -> np.ndarray:
    """Each seed's sum of a metric. The loop is compiled once, and given each new run's variables."""

    def new_loop(seed: int) -> TrainingLoop:
        env = make_world(seed=seed)
        agent = make_agent(env.time_step_spec(), env.action_spec(), seed=seed)
        return TrainingLoop(env, agent, LatestStepFeed(env, agent), ())

    loop, found = new_loop(0), []
    chunk = loop.compile(Compiler())
    for seed in range(FIRST_SEED, FIRST_SEED + runs):
        for name, variable in new_loop(seed).variables.items():
            loop.variables[name].assign(variable)
        chunk(tf.constant(steps, tf.int64))
        loop.faults.raise_first()
        found.append(steps * loop.figures()[metric])
    return np.array(found)


def mean_and_error(values: np.ndarray) -> str:
    return f"{values.mean():,.0f} ± {values.std(ddof=1) / np.sqrt(len(values)):.0f}"


def bernoulli_row(name: str) -> list[str]:
    tenths, published, oracle = BERNOULLI[name]
    world = functools.partial(PiecewiseBernoulliEnvironment, np.divide(tenths, 10), 1000)
    regrets = totals(world, bandits.ChangePointKLUCBAgent, 5000, 100, "regret_per_decision")
    return [name, mean_and_error(regrets), str(published), str(oracle)]


def mushroom_world(path: Path) -> Callable:
    """Arm 0 passes, for 0. Arm 1 eats, for 5; or if the mushroom is poisonous, for 5 or −35 with equal odds."""
    with path.open() as file:
        kind, *columns = np.array(list(csv.reader(file))).T
    features = np.hstack([column[:, None] == np.unique(column) for column in columns]).astype(np.float32)
    pays = tfd.FiniteDiscrete([-35.0, 0.0, 5.0], probs=[[[0, 1, 0], [0, 0, 1]], [[0, 1, 0], [0.5, 0, 0.5]]])
    return functools.partial(ClassificationBanditEnvironment, features, kind == "p", pays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mushroom", type=Path, help="UCI's agaricus-lepiota.data; without it, that table stays")
    path = parser.parse_args().mushroom
    publish("bandits.md", ["problem", "tfrl", "GLR-klUCB", "oracle"], [bernoulli_row(name) for name in BERNOULLI])
    if path:
        rewards = functools.partial(totals, mushroom_world(path), steps=2000, runs=40, metric="reward_per_decision")
        rows = [[name, mean_and_error(rewards(agent))] for name, agent in MUSHROOM_AGENTS.items()]
        publish("bandits.md", ["agent", "total reward"], rows)


if __name__ == "__main__":
    main()
