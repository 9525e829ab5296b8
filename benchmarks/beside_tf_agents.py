"""Checks tfrl against real TF-Agents, in its own environment: the drivers' trajectories, and loading an export.

Given a folder, this file is the TF-Agents half, and imports nothing of tfrl's.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

OBSERVATIONS = np.float32([[0.1, -0.5, 0.2, 1.0], [0.0, 0.5, -0.2, -1.0], [0.3, 0.0, 0.1, 0.4]])


def script(py_environment: type, policy: type, policy_step: type, ts, specs) -> tuple[type, type]:
    """One environment and one policy, on either library's base classes."""

    class Scripted(py_environment):
        """Its episodes last 2, 3 and 4 steps in turn. Those of 3 are truncated."""

        episode = -1

        def observation_spec(self):
            return specs.ArraySpec((), np.int32)

        def action_spec(self):
            return specs.BoundedArraySpec((), np.int32, 0, 2)

        def _reset(self):
            self.episode += getattr(self, "steps", 1) > 0  # A reset that follows a reset changes nothing.
            self.steps = 0
            return ts.restart(np.int32(10 * self.episode))

        def _step(self, action):
            if self._current_time_step.is_last():
                return self.reset()
            self.steps, length = self.steps + 1, 2 + self.episode % 3
            seen, reward = np.int32(10 * self.episode + self.steps), 1.0 + action
            if self.steps < length:
                return ts.transition(seen, reward, 0.5)
            return ts.truncation(seen, reward) if length == 3 else ts.termination(seen, reward)

    class Modulo(policy):
        def _action(self, time_step, policy_state, seed=None):
            return policy_step(time_step.observation % 3, policy_state)

    return Scripted, Modulo


def trajectories(make, policy: type, drivers: dict) -> dict[str, list]:
    """Two runs of each driver, as lists."""
    seen = {}
    for name, (driver, options) in drivers.items():
        env, rows = make(), []
        running = driver(env, policy(env.time_step_spec(), env.action_spec()), [rows.append], **options)
        for _ in range(2):
            running.run()
        seen[name] = [[np.ravel(field).tolist() for field in row] for row in rows]
    return seen


def theirs(folder: Path) -> dict:
    from tf_agents import specs
    from tf_agents.drivers import dynamic_episode_driver, dynamic_step_driver, py_driver
    from tf_agents.environments import PyEnvironment, TFPyEnvironment
    from tf_agents.policies import PyTFEagerPolicy, SavedModelPyTFEagerPolicy, TFPolicy
    from tf_agents.trajectories import PolicyStep
    from tf_agents.trajectories import time_step as ts

    scripted, modulo = script(PyEnvironment, TFPolicy, PolicyStep, ts, specs)
    drivers = {
        "steps": (dynamic_step_driver.DynamicStepDriver, {"num_steps": 7}),
        "episodes": (dynamic_episode_driver.DynamicEpisodeDriver, {"num_episodes": 2}),
    }
    found = trajectories(lambda: TFPyEnvironment(scripted()), modulo, drivers)
    for name, limit in (("py steps", {"max_steps": 7}), ("py episodes", {"max_episodes": 2})):
        env, rows = scripted(), []
        tensors = specs.from_spec((env.time_step_spec(), env.action_spec()))
        driver = py_driver.PyDriver(env, PyTFEagerPolicy(modulo(*tensors)), [rows.append], **limit)
        driver.run(driver.run(env.reset())[0])
        found[name] = [[np.ravel(field).tolist() for field in row] for row in rows]

    spec = ts.time_step_spec(specs.ArraySpec((4,), np.float32))
    loaded = SavedModelPyTFEagerPolicy(str(folder), spec, specs.BoundedArraySpec((), np.int64, 0, 1))
    state = loaded.get_initial_state(1)
    return found | {
        "actions": [int(loaded.action(ts.restart(row), state).action) for row in OBSERVATIONS],
        "train step": int(loaded.get_train_step()),
        "metadata": int(loaded.get_metadata()["day"]),
        "variables": len(loaded.variables()),
    }


def ours(folder: Path) -> dict:
    import tfrl
    from tfrl import drivers, environments

    scripted, modulo = script(
        environments.PyEnvironment, tfrl.policies.Policy, tfrl.PolicyStep, tfrl.time_step, tfrl.specs
    )
    kinds = {
        "steps": (drivers.DynamicStepDriver, {"num_steps": 7}),
        "episodes": (drivers.DynamicEpisodeDriver, {"num_episodes": 2}),
        "py steps": (drivers.PyDriver, {"max_steps": 7}),
        "py episodes": (drivers.PyDriver, {"max_episodes": 2}),
    }
    env = environments.CartPole()
    policy = tfrl.agents.DqnAgent(env.time_step_spec(), env.action_spec()).policy
    tfrl.PolicySaver(policy, train_step=tf.Variable(12), metadata={"day": tf.Variable(3)}).save(folder)
    actions = policy.serve(tf.constant(OBSERVATIONS))["action"].numpy().tolist()
    exported = {"actions": actions, "train step": 12, "metadata": 3, "variables": len(policy.variables)}
    return trajectories(lambda: environments.TFPyEnvironment(scripted), modulo, kinds) | exported


def main() -> None:
    from benchmarks.runs import output
    from benchmarks.speed import interpreter

    with tempfile.TemporaryDirectory() as folder:
        expected = ours(Path(folder))
        found = json.loads(output(interpreter("tf_agents"), __file__, folder).splitlines()[-1])
    for name, value in expected.items():
        print(f"{name}: {'the same' if found[name] == value else f'{value} here, and {found[name]} in TF-Agents'}")
    sys.exit(found != expected)


if __name__ == "__main__":
    print(json.dumps(theirs(Path(sys.argv[1])))) if sys.argv[1:] else main()
