"""The change-point agent, with its defaults, beside two LinUCB baselines that are tuned in hindsight for each world.

All three see the same contexts, weights and noise. It writes the table in docs/bandits.md.
"""

import argparse
import dataclasses
import itertools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from benchmarks.runs import publish
from tfrl import specs
from tfrl.agents.bandits import ChangePointLinearAgent
from tfrl.ops import ridge
from tfrl.state import Slots, Stateful

SEEDS = range(100, 105)  # Tune on seeds below 100.
DECISIONS = 16_000


@dataclasses.dataclass(frozen=True)
class World:
    """Standard normal contexts and weights. Intervals are uniform from a half to one and a half times the mean."""

    noise: float = 1.0
    interval: float = 1600
    features: int = 15
    arms: int = 5
    batch: int = 8
    scale: float = 1.0  # Of the rewards, as the change-point agent sees them.
    offset: float = 0.0
    one_arm: bool = False  # Whether a change draws one arm's weights again, and not all.
    drift: float = math.inf  # The decisions over which the weights' correlation falls to 1/e.
    click_odds: float | None = None  # If given, rewards are 0 or 1, with these log odds plus x·W/2.

    def history(self, seed: int) -> tuple[np.ndarray, ...]:
        """For each step: contexts [B,D], every arm's mean and reward [B,A], and which arms have just changed [A]."""
        random, steps = np.random.default_rng(seed), DECISIONS // self.batch
        contexts = random.normal(size=(steps, self.batch, self.features))
        means, changed = np.empty((steps, self.batch, self.arms)), np.zeros((steps, self.arms), bool)
        weights, end, kept = (
            random.normal(size=(self.features, self.arms)),
            self.interval,
            math.exp(-self.batch / self.drift),
        )
        for step in range(steps):
            if step * self.batch >= end:
                changed[step, random.integers(self.arms) if self.one_arm else slice(None)] = True
                end += random.uniform(0.5, 1.5) * self.interval
            keep = np.where(changed[step], 0, kept)
            weights = keep * weights + np.sqrt(1 - keep**2) * random.normal(size=weights.shape)
            means[step] = contexts[step] @ weights
        if self.click_odds is None:
            return contexts, means, means + self.noise * random.normal(size=means.shape), changed
        means = 1 / (1 + np.exp(-self.click_odds - means / 2))
        return contexts, means, 1.0 * (random.random(means.shape) < means), changed


WORLDS = {
    "no noise": World(noise=0),
    "noise 1": World(),
    "noise 3": World(noise=3),
    "interval 400": World(interval=400),
    "never changes": World(interval=math.inf),
    "one arm changes": World(one_arm=True, interval=800),
    "one arm changes, noise 3": World(one_arm=True, interval=800, noise=3),
    "slow drift": World(interval=math.inf, drift=30_000),
    "fast drift": World(interval=math.inf, drift=2000),
    "0/1 rewards": World(click_odds=0),
    "0/1 rewards, rare": World(click_odds=-5, interval=4000),
    "30 arms, 2 features": World(arms=30, features=2),
    "50 arms, 4 features, noise 0.3": World(arms=50, features=4, noise=0.3, interval=4000),
    "2 arms, 1 feature": World(arms=2, features=1),
    "3 arms, 40 features": World(arms=3, features=40, interval=3000),
    "batch 1": World(batch=1),
    "batch 1, 20 arms, 3 features": World(batch=1, arms=20, features=3, noise=0.5),
    "batch 64": World(batch=64),
    "noise 0.1": World(noise=0.1),
    "noise 8": World(noise=8, interval=4000),
    "rewards × 0.001": World(scale=1e-3),
    "rewards × 1,000 + 50,000": World(scale=1e3, offset=5e4),
    "5 arms, 2 features": World(features=2),
    "20 arms, 15 features": World(arms=20, interval=4000),
    "10 arms, 3 features, noise 3": World(arms=10, features=3, noise=3),
    "batch 1, 5 arms, 3 features": World(batch=1, features=3),
    "drift, noise 3": World(interval=math.inf, drift=8000, noise=3),
    "drift, no noise": World(interval=math.inf, drift=8000, noise=0),
    "drift, batch 1, 4 features": World(interval=math.inf, drift=4000, batch=1, features=4),
    "0/1 rewards, rare, no change": World(click_odds=-5, interval=math.inf),
    "no change, no noise": World(noise=0, interval=math.inf),
    "no change, noise 3": World(noise=3, interval=math.inf),
}


def regrets(step: Callable[..., tf.Tensor], learner: Stateful, world: World, seeds: range) -> np.ndarray:
    """[S]: mean regret a decision, where `step(contexts, rewards, changed)` chooses arms [B,S] and learns."""
    play = tf.function(
        lambda *history: tf.map_fn(
            lambda now: step(*now), history, fn_output_signature=tf.int32, parallel_iterations=1
        ),
        jit_compile=True,
        autograph=False,
    )
    fresh, found = [(variable, variable.numpy()) for variable in learner.variables.values()], []
    for seed in seeds:
        for variable, value in fresh:
            variable.assign(value)
        contexts, means, rewards, changed = world.history(seed)
        earned = np.take_along_axis(means, play(contexts, rewards, changed).numpy(), axis=2)
        found.append((means.max(axis=2, keepdims=True) - earned).mean(axis=(0, 1)))
    return np.mean(found, axis=0)


def change_point_regret(world: World, seeds: range) -> float:
    step_spec = specs.time_step_spec(tf.TensorSpec([world.features], tf.float64))
    agent = ChangePointLinearAgent(step_spec, specs.BoundedTensorSpec([], tf.int32, 0, world.arms - 1))

    def step(contexts: tf.Tensor, rewards: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
        arm = agent.policy.serve(contexts)["action"]
        agent.learn(contexts, arm, world.scale * tf.gather(rewards, arm, batch_dims=1) + world.offset)
        return arm[:, None]

    return regrets(step, agent, world, seeds).item()


def baseline_regrets(world: World, seeds: range) -> tuple[float, float]:
    """The best discounted LinUCB and the best oracle, which forgets an arm when told that it has changed."""
    noise, clicks = (world.noise, False) if world.click_odds is None else (0.5, True)
    alphas = max(noise, 0.03) * np.array([0, 0.1, 0.25, 0.5, 1] if clicks else [0, 0.5, 1])
    gammas = [gamma ** (world.batch / 8) for gamma in (0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.995, 1)]
    settings = [(gamma, alpha, False) for gamma, alpha in itertools.product(gammas, alphas)]
    gamma, alpha, told = (
        np.repeat(x, world.arms) for x in zip(*settings, *((1, a, True) for a in alphas), strict=True)
    )
    count, precision = len(gamma) // world.arms, 10.0 if clicks else max(noise**2, 1e-3)
    state = Slots(ridge.sums_spec(world.features + clicks), len(gamma))  # One model for each arm of each setting.

    def step(contexts: tf.Tensor, rewards: tf.Tensor, changed: tf.Tensor) -> tf.Tensor:
        x = tf.pad(contexts, [[0, 0], [0, int(clicks)]], constant_values=1)  # Clicks need an intercept.
        sums = scaled(state.read(), tf.cast(~(told & tf.tile(changed, [count])), tf.float64))
        mean, spread = ridge.predict(ridge.solve(sums, precision), x)
        arm = tf.argmax(tf.reshape(mean + alpha * spread, [world.batch, count, world.arms]), 2, tf.int32)
        rows = tf.repeat(x, count, 0), tf.reshape(tf.gather(rewards, arm, batch_dims=1), [-1])
        state.write(ridge.add_rows(scaled(sums, gamma), *rows, tf.reshape(arm + world.arms * tf.range(count), [-1])))
        return arm

    each = regrets(step, state, world, seeds)
    return each[: len(settings)].min(), each[len(settings) :].min()


def scaled(sums: ridge.Sums, factors: tf.Tensor) -> ridge.Sums:
    return ridge.Sums(sums.gram * factors[:, None, None], sums.moment * factors[:, None], sums.energy)


def measure(name: str) -> list[str]:
    ours, (discounted, oracle) = change_point_regret(WORLDS[name], SEEDS), baseline_regrets(WORLDS[name], SEEDS)
    told = [f"{oracle:.3g}", f"{ours / oracle:.2f}"] if math.isinf(WORLDS[name].drift) else ["", ""]
    return [name, f"{ours:.3g}", f"{discounted:.3g}", f"{ours / discounted:.2f}", *told]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    header = ["world", "change-point", "discounted", "ratio", "oracle", "ratio"]
    publish("bandits.md", header, [measure(name) for name in WORLDS])


if __name__ == "__main__":
    main()
