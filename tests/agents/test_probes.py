"""Every agent learns the true values of environments that each isolate one mistake."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Probe, small_agent, trained
from tfrl import ReplayFeed, RolloutFeed
from tfrl.agents import PPOAgent, SacAgent, SimpleAC, SimpleQ
from tfrl.networks import ContinuousMeanQFunction, ContinuousQRQFunction, DiscreteMeanQFunction, VectorEncoder
from tfrl.trajectories import restart


def adam(rate=0.02):
    return keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, 2000))


def simple(kind, env, **options):
    return kind(env.time_step_spec(), env.action_spec(), discount_factor=0.5, **options)


def dqn(env, **options):
    return small_agent(env, gamma=0.5, optimizer=adam(), target_update_period=20, **options)


Q_LEARNERS = {
    "qr_dqn": dqn,
    "dqn": lambda env: dqn(
        env, q_network=DiscreteMeanQFunction, n_step_update=1, double_q=False, target_update_tau=0.5
    ),
    "simple_q": lambda env: simple(
        SimpleQ, env, encoder=VectorEncoder((12,)), optimizer=adam(), exploration_end_batches=4000
    ),
}
# How each is made, how its critic is read, and its rollouts' length.
ACTOR_CRITICS = {
    "simple_ac": (lambda env: simple(SimpleAC, env, optimizer=adam(0.01)), lambda agent, x: agent.model(x)[1][:, 0], 2),
    "ppo": (lambda env: simple(PPOAgent, env, optimizer=adam(0.01)), PPOAgent.value, 32),
}
# The environment, and each action's value at some observations [coin, steps], with γ = 0.5.
PROBES = {
    "constant reward": ({"pay": lambda coin, steps, action: 1}, {(0, 0): [1, 1], (1, 0): [1, 1]}),
    "reward set by the observation": (
        {"pay": lambda coin, steps, action: 2 * coin - 1},
        {(0, 0): [-1, -1], (1, 0): [1, 1]},
    ),
    "reward one step late": (
        {"pay": lambda coin, steps, action: steps, "length": 2},
        {(1, 0): [0.5, 0.5], (1, 1): [1, 1]},
    ),
    "reward set by the action": (
        {"pay": lambda coin, steps, action: abs(coin - action)},
        {(0, 0): [0, 1], (1, 0): [1, 0]},
    ),
    "a time limit": (
        {"pay": lambda coin, steps, action: 1, "length": math.inf, "time_limit": 2, "shows_steps": False},
        {(0, 0): [2, 2], (1, 0): [2, 2]},
    ),
}


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize("kind", Q_LEARNERS)
def test_the_action_values_are_learned(kind, probe):
    world, values = PROBES[probe]
    env = Probe(**world, batch_size=2)
    agent = Q_LEARNERS[kind](env)
    trained(env, agent, 2000, ReplayFeed(env, agent, capacity=300, batch_size=32, warmup_steps=40))
    learned = agent.policy.serve(tf.constant(list(values), tf.float32))["q_values"]
    np.testing.assert_allclose(learned, list(values.values()), atol=0.03)


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize("kind", ACTOR_CRITICS)
def test_the_best_action_and_its_value_are_learned(kind, probe):
    (world, values), (make, critic, length) = PROBES[probe], ACTOR_CRITICS[kind]
    env = Probe(**world, batch_size=8)
    agent, x, q = make(env), tf.constant(list(values), tf.float32), np.array(list(values.values()))
    trained(env, agent, 16_000, RolloutFeed(env, agent, length=length))
    np.testing.assert_allclose(critic(agent, x), q.max(axis=1), atol=0.03)
    np.testing.assert_equal(q[range(2), agent.policy.action(restart(x)).action], q.max(axis=1))


@pytest.mark.parametrize("probe", PROBES)
@pytest.mark.parametrize("head", [ContinuousMeanQFunction, lambda e: ContinuousQRQFunction(e, 5)], ids=["sac", "tqc"])
def test_continuous_actions_are_valued_and_the_best_is_approached(head, probe):
    world, values = PROBES[probe]
    env, x, q = (
        Probe(**world, batch_size=2, continuous=True),
        tf.constant(list(values), tf.float32),
        np.array([*values.values()]),
    )
    options = {"hidden_units": (24,), "gamma": 0.5, "target_update_tau": 0.1, "initial_log_alpha": -6.0}
    agent = SacAgent(env.time_step_spec(), env.action_spec(), head, None, adam(0.003), adam(), **options)
    trained(env, agent, 2000, ReplayFeed(env, agent, batch_size=32, warmup_steps=300))
    np.testing.assert_allclose(agent.critics.compute_value(x, tf.zeros([2, 1])), q.mean(axis=1), atol=0.04)
    action = agent.policy.action(restart(x)).action.numpy()
    np.testing.assert_allclose(q[:, 0] + action * (q[:, 1] - q[:, 0]), q.max(axis=1), atol=0.05)
