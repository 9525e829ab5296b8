import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Adder, Alternator, Constant, Counter, stacked
from tfrl import StepType, specs
from tfrl.drivers import DynamicEpisodeDriver, DynamicStepDriver, PyDriver
from tfrl.environments import GymnasiumEnvironment
from tfrl.metrics import EnvironmentSteps, NumberOfEpisodes
from tfrl.state import Slots

TRACE = {
    "step_type": [0, 1, 2, 0, 1, 2, 0, 1],
    "observation": [0, 1, 3, 0, 1, 3, 0, 1],
    "action": [1, 2, 1, 1, 2, 1, 1, 2],
    "next_step_type": [1, 2, 0, 1, 2, 0, 1, 2],
    "reward": [1, 1, 0, 1, 1, 0, 1, 1],
    "discount": [1, 0, 1, 1, 0, 1, 1, 0],
}


class Tape:
    """An observer that works under XLA too."""

    def __init__(self, env):
        self.slots = Slots(specs.trajectory_spec(env.time_step_spec(), env.action_spec()), 20)
        self.length = tf.Variable(0)

    def __call__(self, trajectory):
        self.slots.write(trajectory, self.length[None])
        self.length.assign_add(1)

    def trace(self):
        return {field: getattr(self.slots.read(), field)[: self.length].numpy().tolist() for field in TRACE}


def test_the_step_driver_gives_the_worked_trace(compiled):
    env = Adder()
    tape = Tape(env)
    time_step, _ = compiled(DynamicStepDriver(env, Alternator(env), [tape], num_steps=6).run)()
    assert tape.trace() == TRACE
    assert time_step.is_last()


def test_the_step_driver_goes_on_from_what_it_returned(compiled):
    env = Adder()
    tape, policy = Tape(env), Alternator(env)
    run, carried = compiled(DynamicStepDriver(env, policy, [tape]).run), (env.reset(), policy.get_initial_state(1))
    for _ in range(6):
        carried = run(*carried)
    assert tape.trace() == TRACE


def test_the_episode_driver_resets_and_ends_after_the_boundary_step(compiled):
    env = Adder()
    env.step([2])
    tape = Tape(env)
    compiled(DynamicEpisodeDriver(env, Alternator(env), [tape], num_episodes=2).run)()
    assert tape.trace() == {field: values[:6] for field, values in TRACE.items()}


@pytest.mark.parametrize("wrap", [lambda run: run, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize(("limits", "length"), [({"max_steps": 6}, 8), ({"max_steps": 6, "max_episodes": 1}, 3)])
def test_the_python_driver_shows_arrays_until_either_limit(wrap, limits, length):
    env, seen, transitions = Adder(), [], []
    wrap(PyDriver(env, Alternator(env), [seen.append], [transitions.append], **limits).run)()
    assert isinstance(seen[0].reward, np.ndarray)
    for field, values in TRACE.items():
        assert getattr(stacked(seen), field)[:, 0].tolist() == values[:length]
    assert [after.observation[0] for _, _, after in transitions[:3]] == [1, 3, 0]


def test_the_python_driver_needs_a_limit():
    with pytest.raises(ValueError, match="max_steps or max_episodes"):
        PyDriver(Adder(), Alternator(Adder()))


def test_steps_sum_over_the_batch_and_maximum_iterations_caps_them():
    env, steps = Adder(batch_size=3), EnvironmentSteps()
    driver = DynamicStepDriver(env, Alternator(env), [steps], num_steps=7)
    driver.run()
    assert steps.result() == 9
    driver.run(maximum_iterations=1)
    assert steps.result() == 12


def test_a_driver_steps_a_python_environment_from_a_graph():
    env, episodes = GymnasiumEnvironment(Counter, batch_size=2), NumberOfEpisodes()
    tf.function(DynamicEpisodeDriver(env, Constant(env), [episodes], num_episodes=4).run)()
    assert episodes.result() == 4


def test_an_environment_with_no_boundary_steps_needs_no_special_case():
    class Bandit(Adder):
        def current_time_step(self):
            return super().current_time_step()._replace(step_type=tf.constant([StepType.FIRST]))

        def simulate(self, action):
            return self.current_time_step()._replace(step_type=tf.constant([StepType.LAST]), discount=tf.zeros([1]))

    env = Bandit()
    tape = Tape(env)
    DynamicEpisodeDriver(env, Alternator(env), [tape], num_episodes=3).run()
    DynamicStepDriver(env, Alternator(env), [tape], num_steps=2).run()
    assert (tape.trace()["step_type"], tape.trace()["next_step_type"]) == ([0] * 5, [2] * 5)
