"""A compiled environment of your own: a shop with uncertain demand, and a mask on orders that would not fit."""

import tensorflow as tf

import tfrl
from tfrl.specs import BoundedTensorSpec

CAPACITY, PRICE, COST, HOLDING, DELIVERY = 10, 4.0, 2.0, 0.1, 3.0


class Inventory(tfrl.environments.CompiledEnvironment):
    """Each morning, order some units. Each of 6 customers then comes with a chance of one half."""

    def __init__(self, batch_size=1, seed=0):
        units = BoundedTensorSpec([], tf.int64, 0, CAPACITY)
        observation = {"stock": units, "action_mask": tf.TensorSpec([CAPACITY + 1], tf.bool)}
        super().__init__(observation, units, time_limit=30, batch_size=batch_size, seed=seed)

    def initial_state(self, random):
        return random.integers([self.batch_size], CAPACITY + 1)

    def transition(self, stock, order, random):
        demand = tf.reduce_sum(tf.cast(random.uniform([self.batch_size, 6]) < 0.5, tf.int64), axis=1)
        sold = tf.minimum(stock + order, demand)
        left = stock + order - sold
        amounts = tf.cast([sold, order, left, tf.sign(order)], tf.float32)
        profit = tf.tensordot([PRICE, -COST, -HOLDING, -DELIVERY], amounts, axes=1)
        return left, profit, tf.zeros([self.batch_size], tf.bool)

    def observe(self, stock):
        return {"stock": stock, "action_mask": stock[:, None] + tf.range(CAPACITY + 1, dtype=tf.int64) <= CAPACITY}


if __name__ == "__main__":
    env = Inventory(batch_size=16)
    tfrl.environments.check_environment(env)
    agent = tfrl.agents.PPOAgent(env.time_step_spec(), env.action_spec(), discount_factor=0.95)
    summary = tfrl.Trainer(env, agent, "runs/inventory", log_interval=10_000, eval_interval=None).run(200_000)

    policy = tfrl.load_policy("runs/inventory")
    for stock in range(CAPACITY + 1):
        fits = [stock + order <= CAPACITY for order in range(CAPACITY + 1)]
        print(f"with {stock} in stock, order {policy({'stock': stock, 'action_mask': fits})}")
    print(f"profit a month: {summary['return_mean']:.1f}")
