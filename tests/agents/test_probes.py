"""Every agent learns the true values of environments that each isolate one mistake."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Probe, small_agent, small_trainer
from tfrl.networks import DiscreteMeanQFunction
from tfrl.training.execution import Compiler

AGENTS = {
    "qr_dqn": {},
    "dqn": {"q_network": DiscreteMeanQFunction, "n_step_update": 1, "double_q": False, "target_update_tau": 0.5},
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
@pytest.mark.parametrize("kind", AGENTS)
def test_the_values_are_learned(kind, probe, tmp_path):
    world, values = PROBES[probe]
    env = Probe(**world, batch_size=2)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.02, 2000))
    agent = small_agent(env, gamma=0.5, optimizer=optimizer, target_update_period=20, **AGENTS[kind])
    loop = small_trainer(tmp_path, env, agent, {"batch_size": 32}).loop
    loop.compile(Compiler())(tf.constant(2000, tf.int64))
    learned = agent.policy.serve(tf.constant(list(values), tf.float32))["q_values"]
    np.testing.assert_allclose(learned, list(values.values()), atol=0.03)
