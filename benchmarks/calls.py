"""Prints the calls a second of something of tfrl's, from plain Python: `python -m benchmarks.calls WORKLOAD`."""

import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.peers import REPLAY, RETURNS_SIZES, SHIFT_SIZE, TARGET_PERIOD, driver_loop_rate, steady_rate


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
    options = {"epsilon_greedy": 0.1, "n_step_update": 1, "target_update_period": TARGET_PERIOD, "double_q": False}
    return env, tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec(), network, **options)


def driver_loop() -> float:
    import tfrl

    env, agent = small_dqn()
    replay = tfrl.data.ReplayBuffer(agent.collect_data_spec, env.batch_size, max_length=REPLAY)
    driver = tfrl.drivers.DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=1)
    return driver_loop_rate(tfrl.function, driver, agent, replay)


def latency(workload: str) -> Callable[[], object]:
    """From one observation in NumPy to its action in NumPy."""
    import numpy as np
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    import tfrl

    policy, observation = small_dqn()[1].policy, np.zeros((1, 4), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        if workload == "litert_latency":
            tfrl.export_litert(policy, path := Path(folder, "policy.tflite"))
            runner = Interpreter(model_content=path.read_bytes()).get_signature_runner()
            return lambda: runner(observation=observation)["action"]
        tfrl.export_policy(policy, folder)
        model = tf.saved_model.load(folder)
        return lambda: model.signatures["serving_default"](observation=tf.constant(observation))["action"].numpy()


CALLS = dict.fromkeys(RETURNS_SIZES, returns) | dict.fromkeys(["litert_latency", "saved_model_latency"], latency)
CALLS |= {"random_shift": shift, "driver_loop": None}

if __name__ == "__main__":
    print(steady_rate(make(sys.argv[1]), 1) if (make := CALLS[sys.argv[1]]) else driver_loop())
