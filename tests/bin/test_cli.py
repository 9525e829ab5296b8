import json
import re
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import PYTHON_WORLD_MODE, clean_environment, python
from tfrl.bin.cli import main
from tfrl.training import experiment

pytestmark = pytest.mark.long_runs

# Plays Gymnasium's CartPole with the export, in a process that cannot import tfrl.
STRANGER = """
import sys
sys.modules["tfrl"] = None
import gymnasium, tensorflow as tf
serve, env, total = tf.saved_model.load(sys.argv[1]).signatures["serving_default"], gymnasium.make("CartPole-v1"), 0
for seed in range(10):
    (observation, _), ended = env.reset(seed=seed), []
    while not any(ended):
        observation, reward, *ended, _ = env.step(serve(observation=observation[None])["action"].numpy()[0])
        total += reward
print(total / 10)
"""
WORLD = """
import gin, gymnasium

@gin.configurable
def make(options):
    return gymnasium.make("MountainCar-v0", max_episode_steps=options["limits"]["steps"])

gymnasium.register("Mine-v0", lambda: gymnasium.make("CartPole-v1").unwrapped, max_episode_steps=5)
"""


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs") / "cartpole"
    command = [sys.executable, "-m", "tfrl", "train", "--gin_file=qrdqn_cartpole", f"--root_dir={root}"]
    return root, subprocess.run(command, capture_output=True, text=True, check=True, env=clean_environment())


def weights(root):
    with h5py.File(max((root / "checkpoints").glob("step-*"))) as file:
        return {name: dataset[()] for name, dataset in file["variables/agent/q_network"].items()}


def test_the_main_job_leaves_a_model_that_balances_gymnasium_s_cartpole_without_tfrl(cartpole):
    root, done = cartpole
    assert float(python("-c", STRANGER, root / "policy")) >= 475
    assert json.loads((root / "summary.json").read_text())["return_mean"] >= 475
    assert done.stdout.startswith("Return ")
    assert len(done.stderr.splitlines()) == 2  # The mode and the bar, with none of TensorFlow's noise.


def test_evaluate_and_export_work_from_the_folder_alone(cartpole, tmp_path, capsys):
    root, _ = cartpole
    assert main(["evaluate", f"--root_dir={root}", "--episodes=3", "--env=CartPole-v1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["return_mean"] >= 475
    assert main(["evaluate", f"--root_dir={root}", "--episodes=30"]) == 0
    assert "over 30 episodes" in capsys.readouterr().out
    assert main(["export", f"--root_dir={root}", f"--output={tmp_path / 'copy'}"]) == 0
    first, second = (tf.saved_model.load(path).model_variables for path in (root / "policy", tmp_path / "copy"))
    np.testing.assert_equal([v.numpy() for v in first], [v.numpy() for v in second])


def test_other_settings_do_not_resume_a_run(cartpole, capsys):
    root, _ = cartpole
    before = (root / "config.gin").read_text()
    assert main(["train", "--gin_file=qrdqn_cartpole", f"--root_dir={root}", "--gin_param=DqnAgent.gamma=0.5"]) == 2
    assert "DqnAgent.gamma was 0.998 and is now 0.5" in capsys.readouterr().err
    assert (root / "config.gin").read_text() == before


def test_export_mends_the_run_s_own_policy_and_leaves_another_run_s_alone(cartpole, tmp_path, capsys):
    shutil.copytree(cartpole[0], copy := tmp_path / "copy")
    (copy / "policy/saved_model.pb").write_text("cut short")
    assert main(["export", f"--root_dir={cartpole[0]}", f"--output={copy / 'policy'}"]) == 2
    assert main(["export", f"--root_dir={copy}"]) == main(["evaluate", f"--root_dir={copy}", "--episodes=1"]) == 0
    (copy / "config.gin").unlink()
    assert main(["train", "--gin_file=qrdqn_cartpole", f"--root_dir={copy}"]) == 2
    assert re.search(r"belongs to another run\n.*config.gin is missing", capsys.readouterr().err)


@pytest.mark.variant
def test_a_seed_fixes_a_run_across_processes_and_config_gin_alone_repeats_it(tmp_path):
    (tmp_path / "world.py").write_text(WORLD)
    bindings = [
        "import world",
        "Run.environment = @GymnasiumEnvironment",
        "GymnasiumEnvironment.id_or_factory = @make",
        "make.options = {'limits': {'steps': 17}, 'note': 'a dict long enough to be written on several lines'}",
    ]
    flags = ["--gin_file=qrdqn_cartpole", "--seed=4", "--steps=1300", *(f"--gin_bindings={b}" for b in bindings)]
    python("-m", "tfrl", "train", "--root_dir=a", *flags, cwd=tmp_path)
    assert "Return -17.0" in python("-m", "tfrl", "train", "--root_dir=b", "--gin_file=a/config.gin", cwd=tmp_path)
    np.testing.assert_equal(weights(tmp_path / "a"), weights(tmp_path / "b"))
    assert (tmp_path / "a/metrics.csv").read_text() == (tmp_path / "b/metrics.csv").read_text()


def test_the_same_command_resumes_and_env_reaches_a_user_s_module(tmp_path, monkeypatch, capsys):
    (tmp_path / "my_world.py").write_text(WORLD.replace("@gin.configurable", ""))
    monkeypatch.chdir(tmp_path)
    command = ["train", "--gin_file=qrdqn_cartpole", "--root_dir=run", "--env=my_world:Mine-v0"]
    assert main([*command, "--steps=20"]) == main([*command, "--steps=30"]) == 0
    printed = capsys.readouterr()
    assert f"Resuming at step 20 on CPU:0 in mode {PYTHON_WORLD_MODE}" in printed.err
    assert "Return 5.0 ± 0.0 over 100 episodes after 30 steps" in printed.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--gin_file=missing/file.gin"], "missing/file.gin is neither a file nor a shipped config"),
        (["train", "--gin_file=qrdqn_cartpol"], "the nearest name is 'qrdqn_cartpole'"),
        (["--env=CartPol-v1"], "cannot make the environment 'CartPol-v1'"),
        (["--env=Pendulum-v1"], "DqnAgent needs one discrete action"),
        (["--gin_param=DqnAgent.gama=0.9"], "the nearest name is 'gamma'"),
        (["--gin_param=DqnAgent.gamma='high'"], "gamma must be a number from 0 to 1; got 'high'"),
        (["--gin_param=SGD.momentum=0.9"], "SGD.momentum has no effect"),
        (["--gin_param=Run.environment=@CartPole()"], "without parentheses"),
        (["--gin_param=ReplayFeed.capacity=2"], "capacity must be at least"),
        (["--gin_param=PolynomialDecay.decay_steps=5"], "this run reads epsilon/PolynomialDecay.decay_steps"),
        (["--gin_param=Trainer.metrics=[@AverageEpisodeLengthMetric]"], "with parentheses"),
        (["--gin_param=Trainer.eval_environment=@Acrobot()"], "eval_environment must have the specs"),
        (["--gin_param=Trainer.checkpoint_seconds=None"], "checkpoint_seconds must be"),
        (["--gin_param=ReplayFeed.capacity=100000000000000"], "GB is free"),
        (["--steps=-5"], "steps must be a whole number"),
        (["evaluate"], "there is no run in"),
        (["evaluate", "--env=CartPole-v1"], "there is no exported policy"),
        (["export"], "there is no run in"),
    ],
)
def test_a_mistake_gets_one_line_and_nothing_is_written(arguments, cause, tmp_path, capsys):
    command = ["train", "--gin_file=qrdqn_cartpole"] if arguments[0].startswith("--") else []
    assert main([*command, *arguments, f"--root_dir={tmp_path / 'run'}"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert not any(tmp_path.iterdir())


@pytest.mark.variant
def test_a_bandit_from_a_gin_file_of_distributions_trains_and_is_evaluated_where_it_stopped(tmp_path, capsys):
    world = [
        "contexts/Sample.distribution = @tfp.distributions.StudentT()",
        "StudentT.df = 5.0",
        "StudentT.loc = 0.0",
        "StudentT.scale = 1.0",
    ]
    flags = ["--gin_file=changepoint_piecewise", "--steps=600", *(f"--gin_param={binding}" for binding in world)]
    assert main(["train", f"--root_dir={tmp_path}", *flags]) == 0
    assert capsys.readouterr().out.startswith("Regret 0.")
    assert main(["evaluate", f"--root_dir={tmp_path}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["reward_per_decision"] > 3  # In a new world it would earn 0.


def test_help_and_configs_do_not_import_tensorflow():
    program = "import sys; sys.modules['tensorflow'] = None; from tfrl.bin.cli import main; main(sys.argv[1:])"
    assert "evaluate" in python("-c", program, "--help")
    assert "qrdqn_cartpole          QR-DQN balances CartPole" in python("-c", program, "configs")


@pytest.mark.variant
def test_drq_runs_resumes_and_exports_on_pong(tmp_path):
    small = ["ReplayFeed.capacity=500", "ReplayFeed.warmup_steps=30", "ReplayFeed.batch_size=2"]
    small += ["Trainer.eval_episodes=1", "Trainer.final_episodes=1"]
    command = ["train", "--gin_file=drq_atari", f"--root_dir={tmp_path}", *(f"--gin_param={b}" for b in small)]
    assert main([*command, "--steps=35"]) == main([*command, "--steps=40"]) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["updates"], summary["mode"]) == (10, PYTHON_WORLD_MODE)
    assert -21 <= summary["return_mean"] < -15


@pytest.mark.parametrize(
    ("config", "bindings", "expected"),
    [
        ("qrdqn_gymnasium", ["Run.wrappers=[@FrameStack]", "GymnasiumEnvironment.action_repeat=3"], 3),
        ("qrdqn_cartpole", ["Run.wrappers=[@ActionRepeat, @FrameStack]"], 2),
    ],
)
def test_another_environment_gets_the_run_s_wrappers_and_settings(tmp_path, monkeypatch, config, bindings, expected):
    bindings = [f"--gin_param={x}" for x in (*bindings, "Trainer.mode='eager'", "Trainer.final_episodes=1")]
    env = ["--env=CartPole-v1"] * (config == "qrdqn_gymnasium")
    assert main(["train", f"--gin_file={config}", "--steps=2", f"--root_dir={tmp_path}", *env, *bindings]) == 0
    monkeypatch.setattr(experiment, "score_export", lambda policy, environment, *_: environment.step([0, 1]))
    step = experiment.evaluate(tmp_path, 2, env="CartPole-v1")
    assert (step.observation.shape, step.reward.numpy().tolist()) == ((2, 16), [expected] * 2)
