"""QR-DQN on CartPole from Python, with no gin. It leaves a SavedModel in runs/python/policy."""

import tfrl

env = tfrl.environments.CartPole()
encoder = tfrl.networks.VectorEncoder((64, 64), layer_norm=True)
agent = tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec(), encoder=encoder)
print(tfrl.Trainer(env, agent, "runs/python", keep_best=True).run(steps=50_000)["return_mean"])
