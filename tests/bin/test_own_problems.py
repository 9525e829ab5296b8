"""The commands on a user's own module, and what they make for serving."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import tfrl
from tfrl.bin.cli import main

pytestmark = pytest.mark.long_runs

MODULE = """
import gymnasium

class Brittle(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, lasts):
        self.lasts = lasts

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        self.lasts -= 1
        return 0, self.pay(), False, False, {}

    def pay(self):
        return int("nothing") if self.lasts < 0 else 1
"""


def test_a_gin_file_reaches_the_module_beside_it_and_an_error_there_shows_its_own_traceback(tmp_path, capsys):
    (folder := tmp_path / "worlds").mkdir()
    (folder / "brittle_world.py").write_text(MODULE)
    (folder / "world.gin").write_text("import brittle_world\nGymnasiumEnvironment.id_or_factory = @Brittle")
    (tmp_path / "mine.gin").write_text("include 'ppo_gymnasium.gin'\ninclude 'worlds/world.gin'\nBrittle.lasts = 3")
    assert main(["train", f"--gin_file={tmp_path}/mine.gin", f"--root_dir={tmp_path}/run"]) == 1
    shown = capsys.readouterr().err.partition("Traceback (most recent call last):\n")[2].splitlines()
    assert [line.split()[-1] for line in shown if line.startswith("  File")] == ["step", "pay"]
    assert shown[-1].startswith("ValueError: invalid literal")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    root = tmp_path_factory.mktemp("lake")
    flags = ["--env=FrozenLake-v1", "--steps=20000", "--gin_param=GymnasiumEnvironment.options={'is_slippery': False}"]
    assert main(["train", "--gin_file=ppo_gymnasium", f"--root_dir={root}", *flags]) == 0
    return root


def test_evaluate_films_the_solved_lake(lake, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    assert main(["evaluate", f"--root_dir={lake}", "--episodes=2", f"--gif={tmp_path}/lake.gif"]) == 0
    assert "Return 1.0" in capsys.readouterr().out
    assert Image.open(tmp_path / "lake.gif").n_frames == 7


def test_export_writes_a_litert_model_that_agrees(lake):
    assert main(["export", f"--root_dir={lake}", "--format=litert"]) == 0
    served = Interpreter(str(lake / "policy.tflite")).get_signature_runner()(observation=np.arange(16))
    assert served["action"].tolist() == list(map(tfrl.load_policy(lake), range(16)))


def test_a_compiled_environment_is_filmed_and_a_sampling_policy_is_refused_for_litert(tmp_path, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    env = tfrl.environments.FrameStack(tfrl.environments.ActionRepeat(tfrl.environments.Pendulum(time_limit=8)))
    policy = tfrl.policies.RandomPolicy(env.time_step_spec(), env.action_spec())
    tfrl.record_gif(policy, env, tmp_path / "swing.gif")
    assert Image.open(tmp_path / "swing.gif").n_frames == 5
    with pytest.raises(ValueError, match="only a greedy policy"):
        tfrl.export_litert(policy, tmp_path / "policy.tflite")
