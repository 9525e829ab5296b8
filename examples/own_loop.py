"""A training loop of your own, from a driver, a replay buffer and an agent, compiled with XLA."""

import tensorflow as tf

import tfrl

env = tfrl.environments.CartPole(batch_size=4)
encoder = tfrl.networks.VectorEncoder((64, 64), layer_norm=True)
agent = tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec(), encoder=encoder, n_step_update=8)
replay = tfrl.data.ReplayBuffer(agent.collect_data_spec, env.batch_size)
driver = tfrl.drivers.DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=100)


@tfrl.function
def collect_and_train():
    driver.run()
    for _ in tf.range(100):
        agent.train(replay.sample(64, agent.train_sequence_length))


rollouts = tfrl.evaluation.Rollouts(env.clone(batch_size=20), agent.policy.serve, tf.function)
for iteration in range(1, 1001):
    collect_and_train()
    if iteration % 50 == 0:
        score = rollouts.score(episodes=20, seed=iteration)["return_mean"]
        print(f"after {iteration * 100:,} updates the return is {score}")
        if score >= 495:
            break

tfrl.export_policy(agent.policy, "runs/own_loop/policy")
