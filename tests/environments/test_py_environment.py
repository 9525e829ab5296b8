import collections
import types

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import Constant, small_trainer, stacked
from tfrl import time_step as ts
from tfrl.environments import BanditPyEnvironment, PyEnvironment, TFPyEnvironment
from tfrl.specs import ArraySpec, BoundedArraySpec


class Countdown(PyEnvironment):
    def observation_spec(self):
        return {"left": ArraySpec((1,), np.int32)}

    def action_spec(self):
        return BoundedArraySpec((), np.int32, 0, 1)

    def _reset(self):
        self.left = 2
        return ts.restart({"left": [2]})

    def _step(self, action):
        self.left -= 1
        return ts.transition({"left": [1]}, 3, discount=0.5) if self.left else ts.termination({"left": [0]}, 4)


def test_its_time_steps_arrive_whole_in_every_member():
    env, seen = TFPyEnvironment(Countdown(), batch_size=2), []
    tfrl.drivers.PyDriver(env, Constant(env), [seen.append], max_steps=6).run()
    steps = stacked(seen, axis=1)
    assert steps.observation["left"][..., 0].tolist() == [[2, 1, 0, 2]] * 2
    assert (steps.step_type[0].tolist(), steps.reward[0].tolist()) == ([0, 1, 2, 0], [3, 4, 0, 3])
    assert steps.discount[0].tolist() == [0.5, 0, 1, 0.5]


def test_the_trainer_runs_and_resumes_it(tmp_path):
    assert small_trainer(tmp_path, TFPyEnvironment(Countdown)).run(61)["return_mean"] == 7
    resumed = small_trainer(tmp_path, TFPyEnvironment(Countdown))
    resumed.restore()
    assert resumed.loop.environment.step([0]).is_first()


def test_a_gymnasium_style_answer_is_named():
    with pytest.raises(ValueError, match="must return time steps"):
        TFPyEnvironment(type("Wrong", (Countdown,), {"_reset": lambda self: ([2], {})}))


class Dice(Countdown):
    def __init__(self):
        self.random = np.random.default_rng()

    def observation_spec(self):
        return collections.OrderedDict(z=BoundedArraySpec((), np.int32, 0, 999), a=ArraySpec((2,), np.float32))

    def _reset(self):
        return ts.restart(collections.OrderedDict(z=self.random.integers(1000), a=self.random.random(2)))


def test_copies_draw_apart_and_an_ordered_dict_keeps_its_parts_straight_in_the_export(tmp_path):
    env, twin = (TFPyEnvironment(Dice(), batch_size=3) for _ in range(2))
    observation = env.current_time_step().observation
    assert len(set(observation["z"].numpy())) == 3
    np.testing.assert_equal(twin.current_time_step().observation["z"].numpy(), observation["z"].numpy())
    policy = tfrl.agents.DqnAgent(Dice().time_step_spec(), env.action_spec()).policy
    tfrl.export_policy(policy, tmp_path)
    ordered = collections.OrderedDict(z=observation["z"], a=observation["a"])
    for each in (policy, tfrl.load_policy(tmp_path)):
        np.testing.assert_allclose(each.serve(ordered)["q_values"], policy.serve(observation)["q_values"], atol=1e-6)


def test_a_compiled_driver_converts_an_observer_s_branches():
    env, ends = TFPyEnvironment(Countdown), tf.Variable(0)

    def observer(trajectory):
        if trajectory.is_last()[0]:
            ends.assign_add(1)

    tfrl.function(tfrl.drivers.DynamicStepDriver(env, Constant(env), [observer], num_steps=6).run)()
    assert ends == 3


def test_copies_draw_apart_from_a_generator_that_a_simulator_holds():
    class Simulated(Countdown):
        def __init__(self):
            super().__init__(handle_auto_reset=True)
            self.seed, self.world = 3, types.SimpleNamespace(rngs=[np.random.default_rng()])

        def _reset(self):
            return ts.restart({"left": self.world.rngs[0].integers(10**6, size=1)})

    first, again = (TFPyEnvironment(Simulated(), 4).reset().observation["left"].numpy() for _ in range(2))
    assert len(np.unique(first)) == 4
    np.testing.assert_equal(first, again)


def test_restoring_it_ends_the_episode_that_python_has_lost(tmp_path):
    saved, restored = TFPyEnvironment(Countdown()), TFPyEnvironment(Countdown())
    saved.step([0])
    tfrl.save_state({"world": saved}, tmp_path / "state.h5")
    tfrl.restore_state({"world": restored}, tmp_path / "state.h5")
    assert restored.current_time_step().is_last()
    assert restored.step([0]).is_first()


def test_a_bandit_learns_in_a_loop_that_feeds_each_step_back():
    class Lucky(BanditPyEnvironment):
        def _observe(self):
            return np.ones(1, np.float32)

        def _apply_action(self, action):
            return float(action == 1)

    env = TFPyEnvironment(Lucky(tf.TensorSpec([1]), tfrl.specs.BoundedTensorSpec([], tf.int64, 0, 1)), 4)
    agent, step = tfrl.agents.bandits.LinearUCBAgent(env.time_step_spec(), env.action_spec()), env.reset()
    for _ in range(4):
        chosen = agent.collect_policy.action(step)
        agent.train(tfrl.trajectories.from_transition(step, chosen, step := env.step(chosen.action)))
    assert step.reward.numpy().tolist() == [1] * 4
