"""The same quantiles, two choices: the mean takes the cliff road, and the CVaR takes the long way round."""

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

import tfrl
from tfrl.specs import BoundedTensorSpec

ROUTES = ["long way", "cliff road"]


class Routes(tfrl.environments.CompiledEnvironment):
    """The long way has 4 legs and pays 6. The cliff road has 2 and pays 10, but each has a 10% chance of a fall."""

    def __init__(self, batch_size=1, seed=0):
        place = BoundedTensorSpec([2], tf.int64, 0, [1, 4])  # The route, and the legs done.
        super().__init__(place, BoundedTensorSpec([], tf.int64, 0, 1), None, batch_size, seed)

    def initial_state(self, random):
        return tf.zeros([self.batch_size, 2], tf.int64)

    def transition(self, state, action, random):
        route, legs = tf.where(state[:, 1] == 0, action, state[:, 0]), state[:, 1] + 1
        fell, arrived = (route == 1) & (random.uniform([self.batch_size]) < 0.1), legs == 4 - 2 * route
        pay = tf.where(route == 1, 10.0, 6.0) + 0.5 * random.normal([self.batch_size])
        return tf.stack([route, legs], axis=1), tf.where(fell, -5.0, tf.where(arrived, pay, 0.0)), fell | arrived


figure = Figure(figsize=(8, 3), layout="constrained")
for axes, (name, alpha) in zip(figure.subplots(1, 2, sharey=True), {"mean": 1.0, "CVaR": 0.25}.items(), strict=True):
    env, encoder = Routes(batch_size=8), tfrl.networks.VectorEncoder((32,))
    agent = tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec(), encoder=encoder, gamma=1.0, cvar_alpha=alpha)
    tfrl.Trainer(env, agent, f"runs/safe_route/{name}", eval_interval=None, progress=False).run(15_000)

    answer = tfrl.load_policy(f"runs/safe_route/{name}").serve([[0, 0]])
    print(f"by the {name}: {(choice := ROUTES[int(answer['action'][0])])}")
    for route, quantiles in zip(ROUTES, answer["quantiles"][0], strict=True):
        axes.hist(quantiles, np.arange(-6, 12, 0.5), density=True, alpha=0.7, label=route)
    axes.set(title=f"by the {name}: the {choice}", xlabel="learned return")
    axes.legend()
figure.savefig("runs/safe_route/returns.png")
