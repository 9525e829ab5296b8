"""DQN as a TF-Agents user writes it: a PyEnvironment, a driver, a replay buffer's dataset, and a loop."""

import keras
import numpy as np

import tfrl
from tfrl import time_step as ts
from tfrl.agents import DqnAgent
from tfrl.data import ReplayBuffer
from tfrl.drivers import DynamicEpisodeDriver, DynamicStepDriver
from tfrl.environments import PyEnvironment, TFPyEnvironment
from tfrl.metrics import AverageReturnMetric
from tfrl.policies import RandomPolicy
from tfrl.specs import BoundedArraySpec


class Corridor(PyEnvironment):
    """Each step costs 1, and the door is 6 steps to the right."""

    def observation_spec(self):
        return BoundedArraySpec(shape=(1,), dtype=np.float32, minimum=0, maximum=6, name="observation")

    def action_spec(self):
        return BoundedArraySpec(shape=(), dtype=np.int32, minimum=0, maximum=1, name="action")

    def _reset(self):
        self._place, self._steps = 0, 0
        return ts.restart(np.float32([self._place]))

    def _step(self, action):
        self._place, self._steps = max(0, self._place + 2 * int(action) - 1), self._steps + 1
        make = ts.termination if self._place == 6 else ts.truncation if self._steps == 50 else ts.transition
        return make(np.float32([self._place]), reward=-1.0)


env, eval_env = TFPyEnvironment(Corridor()), TFPyEnvironment(Corridor())
q_net = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(2)])
agent = DqnAgent(
    env.time_step_spec(),
    env.action_spec(),
    q_network=q_net,
    optimizer=keras.optimizers.Adam(3e-3),
    epsilon_greedy=0.1,
    n_step_update=1,
    target_update_period=50,
)
agent.initialize()

replay = ReplayBuffer(agent.collect_data_spec, batch_size=env.batch_size, max_length=10_000)
warm_up = DynamicStepDriver(
    env, RandomPolicy(env.time_step_spec(), env.action_spec()), [replay.add_batch], num_steps=500
)
tfrl.function(warm_up.run)()
driver = DynamicStepDriver(env, agent.collect_policy, observers=[replay.add_batch], num_steps=1)
iterator = iter(replay.as_dataset(sample_batch_size=64, num_steps=2))

driver.run = tfrl.function(driver.run)


@tfrl.function
def train_step():
    experience, _ = next(iterator)
    return agent.train(experience)


for step in range(1, 2001):
    driver.run()
    loss = train_step().loss
    if step % 500 == 0:
        print(f"step {step}: loss {loss:.4f}")

returns = AverageReturnMetric()
DynamicEpisodeDriver(eval_env, agent.policy, [returns], num_episodes=3).run()
tfrl.PolicySaver(agent.policy, train_step=agent.train_step_counter).save("runs/tf_agents_dqn/policy")
print(f"return {returns.result():.1f}")
