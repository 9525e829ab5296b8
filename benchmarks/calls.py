"""Times something of tfrl's from plain Python, as peers.py times a peer: `python -m benchmarks.calls WORKLOAD`."""

import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.peers import BATCH, REPLAY, RETURNS_SIZES, SHIFT_SIZE, TARGET_PERIOD, Job, driver_loop_job, take_turns

PLAIN_DQN = {"epsilon_greedy": 0.1, "n_step_update": 1, "target_update_period": TARGET_PERIOD, "double_q": False}


def returns(workload: str) -> Callable[[], object]:
    import tensorflow as tf

    from tfrl.ops import discount_reward

    return functools.partial(discount_reward, tf.random.normal(RETURNS_SIZES[workload]), discount=0.99)


def shift(workload: str) -> Callable[[], object]:
    import tensorflow as tf

    from tfrl.augmentation import RandomShift

    return functools.partial(RandomShift().transform, tf.cast(tf.random.uniform(SHIFT_SIZE, 0, 256), tf.uint8))


def small_dqn() -> tuple:
    import keras

    import tfrl

    tfrl.use_threads(1)
    env, dense = tfrl.environments.GymnasiumEnvironment("CartPole-v1"), keras.layers.Dense
    network = keras.Sequential([dense(64, "relu"), dense(64, "relu"), dense(2)])
    return env, tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec(), network, **PLAIN_DQN)


def driver_loop() -> Job:
    import tfrl

    env, agent = small_dqn()
    replay = tfrl.data.ReplayBuffer(agent.collect_data_spec, env.batch_size, max_length=REPLAY)
    driver = tfrl.drivers.DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=1)
    return driver_loop_job(tfrl.function, driver, agent, replay)


def trainer() -> Job:
    """dqn_small as a newcomer would write it, with TensorFlow's threads left as they are."""
    import tfrl

    env, networks = tfrl.environments.CartPole(), tfrl.networks
    head = networks.DiscreteMeanQFunction(networks.VectorEncoder((64, 64)), 2)
    agent = tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec(), head, **PLAIN_DQN)
    rows = tfrl.Trainer(env, agent, tempfile.mkdtemp(), eval_interval=None, progress=False).running(10**9)
    return lambda: next(rows), 1000


def agent_train(workload: str) -> Callable[[], object]:
    """A sample and an update, with no `tf.function` of the user's."""
    import tfrl

    env, agent = small_dqn()
    replay = tfrl.data.ReplayBuffer(agent.collect_data_spec, env.batch_size, max_length=REPLAY)
    tfrl.function(tfrl.drivers.DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=256).run)()
    samples = iter(replay.as_dataset(64, 2))
    return lambda: agent.train(next(samples)[0]).loss.numpy()


def policy_action(workload: str) -> Callable[[], object]:
    env, agent = small_dqn()
    time_step = env.reset()
    return lambda: agent.policy.action(time_step).action.numpy()


def latency(workload: str) -> Callable[[], object]:
    """From observations in NumPy to their actions in NumPy."""
    import numpy as np
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    import tfrl

    policy, observation = small_dqn()[1].policy, np.zeros((BATCH if workload.endswith("batch") else 1, 4), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        if workload.startswith("litert"):
            tfrl.export_litert(policy, path := Path(folder, "policy.tflite"))
            runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
            return lambda: runner(observation=observation)["action"]
        tfrl.export_policy(policy, folder)
        model = tf.saved_model.load(folder)
        return lambda: model.signatures["serving_default"](observation=tf.constant(observation))["action"].numpy()


CALLS = dict.fromkeys(RETURNS_SIZES, returns) | {"random_shift": shift}
CALLS |= dict.fromkeys(["litert_latency", "litert_batch", "saved_model_latency", "saved_model_batch"], latency)
CALLS |= {"agent_train": agent_train, "policy_action": policy_action}
LOOPS = {"driver_loop": driver_loop, "python_trainer": trainer}

if __name__ == "__main__":
    name = sys.argv[1]
    take_turns(*LOOPS[name]() if name in LOOPS else (CALLS[name](name), 1))
