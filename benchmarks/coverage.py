"""How often the estimators' 95% intervals cover a known truth. It writes the table in docs/logs.md."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import stats

from benchmarks.runs import publish
from tfrl import Trajectory, function
from tfrl.environments import CartPole
from tfrl.evaluation.bandit_estimates import estimate_bandit
from tfrl.evaluation.fitted_q import estimate_sequential
from tfrl.logs.episodes import steps_of

_WORLD = np.random.default_rng(0)
# 6 kinds of user and 4 actions: the chance of a click, and of each action under the two policies.
CLICKS, LOGGING, TARGET = _WORLD.uniform(0.05, 0.6, (6, 4)), *_WORLD.dirichlet([3] * 4, (2, 6))
# The same as 6 states, where each action leads to a next state, or to a seventh that ends the episode.
MOVES, GAMMA, LIMIT = _WORLD.dirichlet([1] * 6 + [0.5], (6, 4)), 0.9, 12


def draw(chances: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return (random.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)


def bandit_trial(random: np.random.Generator) -> tuple[dict, float]:
    user = random.integers(6, size=2000)
    action = draw(LOGGING[user], random)
    click = random.random(len(user)) < CLICKS[user, action]
    result = estimate_bandit(action, click, LOGGING[user, action], TARGET[user], np.eye(6)[user])
    return {name: result[name] for name in ("ips", "snips", "direct", "doubly_robust")}, np.sum(TARGET * CLICKS) / 6


def sequential_trial(random: np.random.Generator) -> tuple[dict, float]:
    state, episode, steps = random.integers(6, size=200), np.arange(200), []
    for _ in range(LIMIT):
        action = draw(LOGGING[state], random)
        after = draw(MOVES[state, action], random)
        steps.append((episode, state, action, random.random(len(state)) < CLICKS[state, action], after == 6))
        state, episode = after[after < 6], episode[after < 6]
    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    episode, state, action, reward, ended = (column[np.argsort(columns[0], kind="stable")] for column in columns)
    step_type, next_type, discount = steps_of(len(state), {"episode": episode, "terminal": ended}, None)
    log = Trajectory(step_type, np.eye(6)[state], action, (), next_type, np.float32(reward), discount)
    chain = np.eye(6) - GAMMA * np.einsum("sa,sat->st", TARGET, MOVES[..., :6])
    truth = np.linalg.solve(chain, np.sum(TARGET * CLICKS, axis=1)).mean()
    return {"fqe": estimate_sequential(log, TARGET[state], GAMMA)["fqe"]}, truth


def cartpole_logs(count: int, episodes: int, noise: float, seed: int) -> Iterator[Trajectory]:
    """Of `balance`, with a share `noise` of random actions."""
    env, random, steps = CartPole(count * episodes, seed), np.random.default_rng(seed), []
    step, going, advance = env.reset(), np.ones(env.batch_size, bool), function(env.step)
    while going.any():
        state = step.observation.numpy()
        action = np.where(random.random(len(state)) < noise, random.integers(2, size=len(state)), balance(state))
        step = advance(action)
        steps.append([x[going] for x in (np.arange(len(state)), state, action, step.discount.numpy() == 0)])
        going = going & ~step.is_last().numpy()
    columns = [np.concatenate(column) for column in zip(*steps, strict=True)]
    order = np.argsort(columns[0], kind="stable")
    for rows in np.split(order, np.searchsorted(columns[0][order], np.arange(1, count) * episodes)):
        episode, state, action, ended = (column[rows] for column in columns)
        step_type, next_type, discount = steps_of(len(rows), {"episode": episode, "terminal": ended}, None)
        yield Trajectory(step_type, state, action, (), next_type, np.ones(len(rows)), discount)


def balance(state: np.ndarray) -> np.ndarray:
    """A CartPole policy that never falls, so it earns 100 at a discount of 0.99."""
    return np.int64(state @ [0.1, 0.3, 3, 1] > 0)


def cartpole_trials(count: int) -> list[dict]:
    return [
        estimate_sequential(
            log._replace(observation=stats.zscore(log.observation)), np.eye(2)[balance(log.observation)]
        )
        for log in cartpole_logs(count, episodes=60, noise=0.9, seed=0)
    ]


def covered(trial: Callable[[np.random.Generator], tuple[dict, float]], seeds: range) -> dict[str, float]:
    trials = [trial(np.random.default_rng(seed)) for seed in seeds]
    return {name: np.mean([r[name]["low"] <= truth <= r[name]["high"] for r, truth in trials]) for name in trials[0][0]}


if __name__ == "__main__":
    shares = covered(bandit_trial, range(200)) | covered(sequential_trial, range(200))
    publish("logs.md", ["estimate", "covered"], [[f"`{name}`", f"{share:.1%}"] for name, share in shares.items()])
    print(sum(result["supported"] for result in cartpole_trials(100)), "of 100 CartPole logs support an answer")
