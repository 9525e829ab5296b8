"""CQL beside behaviour cloning, on a log of mostly random play. Cloning copies the mistakes, and CQL does not."""

import gymnasium
import numpy as np
import pandas as pd

import tfrl

env, random, rows = gymnasium.make("CartPole-v1"), np.random.default_rng(0), []
for episode in range(2000):
    (observation, _), ended = env.reset(seed=episode), False
    while not ended:
        action = int(observation[2] > 0) if random.random() < 0.05 else random.integers(2)  # Now and then, it tries.
        after, reward, fell, late, _ = env.step(action)
        rows.append([*observation, action, reward, fell, late])
        observation, ended = after, fell or late
table = pd.DataFrame(rows, columns=["x0", "x1", "x2", "x3", "action", "reward", "fell", "late"])
print("the log", len(table) / 2000)

judge = tfrl.environments.CartPole(batch_size=20)  # It only evaluates.
log = tfrl.Log(table, observation="x*", terminal="fell", timeout="late", like=judge)
specs = log.time_step_spec(), log.action_spec()
agents = {
    "cloning": tfrl.agents.BehavioralCloningAgent(*specs, encoder=tfrl.networks.VectorEncoder((64, 64))),
    "cql": tfrl.agents.DqnAgent(
        *specs,
        encoder=tfrl.networks.VectorEncoder((64, 64), layer_norm=True),
        target_update_period=50,
        conservative_weight=0.5,
    ),
}
for name, agent in agents.items():
    print(name, tfrl.Trainer(log, agent, f"runs/offline/{name}", eval_environment=judge).run(5000)["return_mean"])
