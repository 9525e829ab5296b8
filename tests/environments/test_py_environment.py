import numpy as np
import pytest

import tfrl
from tests.worlds import Constant, small_trainer, stacked
from tfrl import time_step as ts
from tfrl.environments import PyEnvironment, TFPyEnvironment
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
