import functools
import os
import signal
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from tests.worlds import Constant, Counter, stacked
from tfrl.data import to_n_step_transition
from tfrl.drivers import PyDriver
from tfrl.environments import GymnasiumEnvironment

PAIR = [functools.partial(Counter, 2, name=1), functools.partial(Counter, 3, name=2, truncates=True)]


def pair(mode):
    if mode is None:
        factories = iter(PAIR)
        return GymnasiumEnvironment(lambda: next(factories)(), batch_size=2)
    return GymnasiumEnvironment(lambda: SyncVectorEnv(PAIR, autoreset_mode=mode))


def transitions(trajectories):
    """Each member's usable (observation, reward, discount, next observation), in order."""
    found = [[], []]
    for start in range(len(trajectories) - 1):
        window = tf.nest.map_structure(tf.constant, stacked(trajectories[start : start + 2], axis=1))
        batch = to_n_step_transition(window, gamma=1.0)
        for member in np.flatnonzero(batch.weight):
            fields = batch.observation[:, 0], batch.reward, batch.discount, batch.next_observation[:, 0]
            found[member].append(tuple(float(field[member]) for field in fields))
    return found


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_episodes_of_2_and_3_steps_give_8_and_9_transitions_with_true_final_observations(mode):
    env, seen = pair(mode), []
    PyDriver(env, Constant(env), [seen.append], max_episodes=7).run()
    assert len(seen) == 12
    short, long = transitions(seen)
    assert short == [(10, 11, 1, 11), (11, 12, 0, 12)] * 4
    assert long == [(20, 21, 1, 21), (21, 22, 1, 22), (22, 23, 1, 23)] * 3


@pytest.mark.parametrize("mode", [None, *AutoresetMode])
def test_no_transition_spans_a_resume(mode):
    env, seen = pair(mode), []
    driver = PyDriver(env, Constant(env), [seen.append], max_steps=2)
    driver.run()
    env.resume()
    driver.run()
    driver.run()
    assert transitions(seen) == [[(10, 11, 1, 11)] * 2, [(20, 21, 1, 21)] * 2]


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function], ids=["eager", "graph"])
def test_an_id_gives_gymnasium_s_own_steps(wrap):
    env, theirs = GymnasiumEnvironment("Pendulum-v1"), gymnasium.make("Pendulum-v1")
    theirs.reset(seed=env._members.envs[0].np_random_seed)
    step = wrap(env.step)
    for torque in np.float32([[1], [-2], [0.5]]):
        observation, reward, *_ = theirs.step(torque)
        got = step(tf.constant([torque]))
        np.testing.assert_array_equal(got.observation[0], observation)
        assert got.reward[0] == np.float32(reward)


def test_a_seed_fixes_the_batch_and_members_differ():
    first, again, other = (GymnasiumEnvironment("CartPole-v1", 3, seed).reset().observation for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 24


def test_nested_spaces_keep_their_types_whatever_the_key_order():
    class Nested(Counter):
        observation_space = spaces.Dict(
            [("z", spaces.Tuple([spaces.Discrete(9), spaces.MultiBinary(2)])), ("a", spaces.Box(0, 9, (2,), float))]
        )
        action_space = spaces.Dict(turn=spaces.Discrete(3, start=-1), keys=spaces.MultiDiscrete([2, 3]))

        def observe(self):
            return {"z": (self.steps, [0, 1]), "a": np.array([0.1, self.steps])}

    env = GymnasiumEnvironment(Nested)
    observation = env.step({"turn": [-1], "keys": [[1, 2]]}).observation
    assert tf.nest.map_structure(lambda x: x.numpy().tolist(), observation) == {"a": [[0.1, 1]], "z": ([1], [[0, 1]])}
    assert env._members.envs[0].actions[0]["turn"] == -1


class Wordy(Counter):
    observation_space = spaces.Text(5)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("CartPol-v1", "CartPol.*CartPole"),
        ("no_such_module:Thing-v0", "no_such_module"),
        (Counter(), "an id, or a function"),
        (lambda: 3, "must return a Gymnasium environment"),
        (Wordy, "Text"),
    ],
)
def test_what_cannot_be_used_is_named(source, cause):
    with pytest.raises(ValueError, match=cause):
        GymnasiumEnvironment(source)


def test_a_factory_that_hands_out_one_instance_is_refused():
    only = Counter()
    with pytest.raises(ValueError, match="same environment twice"):
        GymnasiumEnvironment(lambda: only).clone(1)


@pytest.mark.parametrize("subprocesses", [False, True])
def test_a_wrapper_whose_statistics_the_export_would_lack_is_refused(subprocesses):
    with pytest.raises(ValueError, match="NormalizeObservation's statistics"):
        GymnasiumEnvironment(
            lambda: gymnasium.wrappers.NormalizeObservation(gymnasium.make("Pendulum-v1")), subprocesses=subprocesses
        )


LIGHT = """
import sys, gymnasium, numpy as np

class Light(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return int("tensorflow" in sys.modules), {}

    def step(self, action):
        return 0, float(action), False, False, {"contacts": np.zeros(2 + action)}
"""


def test_subprocesses_know_a_registered_id_import_no_tensorflow_and_take_any_info(tmp_path, monkeypatch):
    (tmp_path / "light_world.py").write_text(LIGHT)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(
        gymnasium.registry, "Light-v0", gymnasium.envs.registration.EnvSpec("Light-v0", "light_world:Light")
    )
    env = GymnasiumEnvironment("Light-v0", 2, subprocesses=True)
    assert env.reset().observation.numpy().tolist() == [0, 0]
    (vector,) = env._members.envs
    for worker in vector.processes:
        os.kill(worker.pid, signal.SIGTERM)  # As systemd does to every process of a job, which then has to save.
    assert env.step([0, 1]).reward.numpy().tolist() == [0, 1]
    vector.close(terminate=True)
    assert [worker.exitcode for worker in vector.processes] == [-signal.SIGKILL] * 2


def test_a_program_ends_quietly_though_its_subprocesses_were_never_closed():
    program = """
import functools, os
from tfrl import factories
make = functools.partial(factories.make, "CartPole-v1")
workers = factories.Workers([functools.partial(factories.in_worker, make, os.getpid(), None, None)] * 2)
workers.reset()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
