"""A bandit as a TF-Agents user writes it: a BanditPyEnvironment, and a loop of collect, gather, train and clear."""

import numpy as np
import tensorflow as tf

import tfrl
from tfrl.agents.bandits import LinearUCBAgent
from tfrl.data import ReplayBuffer
from tfrl.drivers import DynamicStepDriver
from tfrl.environments import BanditPyEnvironment, TFPyEnvironment
from tfrl.metrics import RegretMetric
from tfrl.specs import ArraySpec, BoundedArraySpec

TASTES = np.float32([[1, -1, 0.5], [0, 1, -1], [-1, 0, 1], [0.5, 0.5, 0]])  # Features by arms.


class Offers(BanditPyEnvironment):
    def __init__(self):
        super().__init__(ArraySpec((4,), np.float32), BoundedArraySpec((), np.int32, minimum=0, maximum=2))

    def seed(self, seed):
        self._random = np.random.default_rng(seed)

    def _observe(self):
        self._context = self._random.standard_normal(4, np.float32)
        return self._context

    def _apply_action(self, action):
        return self._context @ TASTES[:, action] + self._random.normal(0, 0.1)


env = TFPyEnvironment(Offers, batch_size=8)
agent = LinearUCBAgent(env.time_step_spec(), env.action_spec())
regret = RegretMetric(lambda observation: tf.reduce_max(observation @ TASTES, axis=1))
replay = ReplayBuffer(agent.collect_data_spec, batch_size=env.batch_size, max_length=2)
driver = DynamicStepDriver(env, agent.collect_policy, [replay.add_batch, regret], num_steps=2 * env.batch_size)

driver.run, agent.train = tfrl.function(driver.run), tfrl.function(agent.train)
for loop in range(1, 101):
    driver.run()
    agent.train(replay.gather_all())
    replay.clear()
    if loop % 25 == 0:
        print(f"loop {loop}: regret a decision {regret.result():.3f}")
        regret.reset()
