"""Claims that take many updates or trials to check."""

import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.change_point import World, baseline_regrets, change_point_regret
from benchmarks.coverage import bandit_trial, covered, sequential_trial
from tests.agents.bandits.test_linear import RANDOM, oracle, rows
from tests.worlds import bandit
from tfrl.agents.bandits import LinearUCBAgent

SEEDS = range(2)


@pytest.mark.parametrize("world", [World(arms=30, features=2), World(interval=math.inf)], ids=str)
def test_untuned_it_stays_near_an_oracle_that_is_told_of_each_change(world):
    assert change_point_regret(world, SEEDS) < 1.35 * baseline_regrets(world, SEEDS)[1]


def test_it_finds_a_forgetting_rate_for_drift():
    world = World(interval=math.inf, drift=30_000)
    assert change_point_regret(world, SEEDS) < 1.15 * baseline_regrets(world, SEEDS)[0]


def test_the_rewards_units_and_origin_do_not_matter():
    world = World(features=4)
    moved = dataclasses.replace(world, scale=1e-4, offset=7.0)
    assert change_point_regret(moved, SEEDS) == pytest.approx(change_point_regret(world, SEEDS), rel=0.1)


def test_100000_updates_on_64_features_with_two_identical_match_float64():
    agent, (x, arm, noise) = bandit(LinearUCBAgent, 64, 1), rows(100_000, 64, 1)
    x[:, 1] = x[:, 0] = 30 * x[:, 0]
    reward = x @ RANDOM.normal(size=64) + noise

    @tf.function(jit_compile=True)
    def one_by_one(x, arm, reward):
        for i in tf.range(len(x)):
            agent.learn(x[i][None], arm[i][None], reward[i][None])

    one_by_one(x, arm, reward)
    contexts = rows(20, 64)[0]  # Here the two differ, which is what the rows leave to the ridge.
    np.testing.assert_allclose(
        agent.policy.predict(contexts)[0], oracle([(x, arm, reward)], contexts, arms=1)[0], atol=1e-4
    )


@pytest.mark.parametrize("trial", [bandit_trial, sequential_trial])
def test_the_intervals_cover_the_truth_in_90_to_99_percent_of_200_trials(trial):
    shares = covered(trial, range(200))
    assert 0.9 <= min(shares.values()) <= max(shares.values()) <= 0.99, shares
