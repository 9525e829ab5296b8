"""A newcomer's mistakes, each of which is found before anything is trained or compiled."""

import importlib.util
import sys
from pathlib import Path

import gymnasium
import pytest
from gymnasium import spaces

from tests.worlds import small_agent
from tfrl import Trainer
from tfrl.agents import DqnAgent
from tfrl.bin.cli import main
from tfrl.environments import Acrobot, CartPole
from tfrl.sweeps import cluster

TRAIN = ["train", "--root_dir=run", "--gin_file=qrdqn_cartpole"]
FROM_LOG = ["train", "--root_dir=run", "--gin_file=bandit_from_log", "--gin_param=Log.source='log.csv'"]
SWEEP = ["sweep", "--root_dir=run", "--gin_file=qrdqn_cartpole"]
EVALUATE, EXPORT = ["evaluate", "--root_dir=run", "--env=CartPole-v1"], ["export", "--root_dir=run"]
SCORE = ["score", "--root_dir=run", "--contexts=log.csv", "--output=decisions.csv"]
HEADER = "feature_age,action,propensity,reward\n"
LOG = HEADER + "34,games,0.5,1\n61,socks,0.5,0\n" * 5
CONFIG = {"run/config.gin": "Run.environment = @CartPole\nRun.agent = @DqnAgent\n"}
CONNECTED = cluster.connected
CHECKPOINT = "run/checkpoints/step-000000000600.h5"


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """Runs a command among some files, and returns its one line. It must exit with 2 and leave them as they were."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(arguments, files=None):
        for name, text in {"log.csv": LOG, **(files or {})}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        before = contents()
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        assert status == 2
        assert contents() == before
        (line,) = capsys.readouterr().err.splitlines()
        return line

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(cluster, "connected", lambda _: pytest.fail("the sweep was accepted"))
    return run


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["train", "--root_dir=", "--gin_file=qrdqn_cartpole"], "invalid folder value"),
        ([*SWEEP, "--grid=Run.seed=[1, 2]"], "--seeds gives the seeds"),
        ([*SWEEP, "--seeds=-1"], "cannot be negative"),
        (["estimate", "--log=log.csv", "--policy=random"], "must be 'uniform' or a run folder"),
        (["trian"], "invalid choice: 'trian'"),
        (["train", "--root_dir=run"], "required: --gin_file"),
        (["train", "--root_dir=run", "--gin_file=log.csv"], "log.csv, line 1"),
        (["train", "--root_dir=run", "--gin_file=bandit_from_log"], "Log needs a source"),
        ([*TRAIN, "--steps=1e5"], "--steps: invalid int value: '1e5'"),
        ([*TRAIN, "--seed=-1"], "seed must be a whole number, at least 0"),
        ([*TRAIN, "--gamma=0.9"], "unrecognized arguments: --gamma=0.9"),
        ([*TRAIN, "--env=CartPole-v9"], "version `v9`"),
        ([*TRAIN, "--env=no_such_module:Mine-v0"], "No module named 'no_such_module'"),
        ([*EVALUATE, "--episodes=0"], "episodes must be a whole number, at least 1"),
        ([*EXPORT, "--format=onnx"], "invalid choice: 'onnx'"),
        (["estimate", "--log=missing.csv", "--policy=uniform"], "there is no file missing.csv"),
        (["estimate", "--log=log.csv", "--policy=uniform"], "name the log's propensity column"),
        (["estimate", "--log=log.csv", "--policy=uniform", "--propensity=reward"], "'0' is not a propensity"),
        (SCORE, "run holds no run that learned from a log"),
        (["learn", "--root_dir=run"], "required: --rewards"),
        (["report", "runs"], "there is no run in or below runs"),
        (["report", ".", "--output=log.csv"], "must end in .html"),
        ([*SWEEP, "--seeds=0-4"], "invalid seeds value: '0-4'"),
        ([*SWEEP, "--grid=DqnAgent.gamma=0.9,0.99"], "--grid needs a list"),
        ([*SWEEP, "--grid=DqnAgent.gamma=[]"], "this one would have 0"),
        ([*SWEEP, "--grid=DqnAgent.gamma=[0.9]", "--grid=DqnAgent.gamma=[0.99]"], "searched twice"),
        ([*SWEEP, "--random=Adam.learning_rate=loguniform(0, 1)"], "loguniform(low, high) above 0"),
        ([*SWEEP, "--random=Adam.learning_rate=normal(0, 1)"], "--random needs uniform"),
    ],
)
def test_a_wrong_command_or_flag(arguments, cause, refusal):
    assert cause in refusal(arguments)


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ("gamma=0.9", "name its class too"),
        ("DqnAgent.double_q='False'", "without quotes"),
        ("DqnAgent.gamma=0,9", "a decimal has a point"),
        ("Adam.learning_rate=-0.1", "cannot be negative"),
        ("Run.agent=@CartPole", "such as @DqnAgent; got CartPole"),
        ("Trainer.eval_environment='CartPole-v1'", "eval_environment must be a tfrl Environment"),
        ("Trainer.metrics=['return']", "metrics[0] must be a tfrl Metric"),
        ("DqnAgent.gamma", "expected ':' or '='"),
        ("DqnAgent.gamma=99", "gamma must be a number from 0 to 1; got 99"),
        ("DqnAgent.gamma=%GAMMA", "%GAMMA has no value"),
        ("DqnAgent.cvar_alpha=0", "cvar_alpha must be a number above 0"),
        ("DqnAgent.double_q=false", "'false' is not a value"),
        ("DqnAgent.optimizer=@Adam", "write Adam() with parentheses"),
        ("DqnAgent.encoder=@VectorEncoder", "such as VectorEncoder()"),
        ("Run.agent=DqnAgent", "a class needs @"),
        ("Run.agent='DqnAgent'", "such as @DqnAgent"),
        ("Run.agent=@SacAgent", "needs one array of floats"),
        ("Run.environment='CartPole-v1'", "Run.environment must name a class"),
        ("Run.steps=1e5", "steps must be a whole number"),
        ("Run.wrappers=@FrameStack", "Run.wrappers must be a list"),
        ("Run.strategy='mirror'", "strategy must be 'mirrored'"),
        ("Adam.lr=0.1", "Adam has no parameter 'lr'; it has learning_rate"),
        ("VectorEncoder.hidden_units=64", "must be a list of widths"),
        ("VectorEncoder.hidden_units=(64,", "never closed"),
        ("VectorEncoder.activation='rleu'", "rleu"),
        ("DiscreteQRQFunction.n_quantiles=0", "n_quantiles must be a whole number"),
        ("ReplayFeed.batch_size=0", "batch_size must be a whole number"),
        ("Trainer.mode='gpu'", "mode must be one of xla, graph, python, eager"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("include 'missing.gin'", "Unable to open file: missing.gin"),
    ],
)
def test_a_wrong_binding(binding, cause, refusal):
    assert cause in refusal([*TRAIN, f"--gin_param={binding}"])


@pytest.mark.parametrize(
    ("config", "attributes", "cause"),
    [
        ("qrdqn", {"action_space": spaces.MultiDiscrete([2, 3])}, "DqnAgent needs one discrete action"),
        ("qrdqn", {"action_space": spaces.Dict(turn=spaces.Discrete(2))}, "DqnAgent needs one discrete action"),
        ("qrdqn", {"action_space": 2}, "action space does not inherit from"),
        ("qrdqn", {"observation_space": spaces.Text(5)}, "has no fixed shape"),
        ("qrdqn", {"__init__": lambda self, size: None}, "missing 1 required positional argument: 'size'"),
        ("tqc", {"action_space": spaces.Box(-float("inf"), float("inf"), (1,))}, "needs finite bounds"),
    ],
)
def test_an_environment_that_does_not_suit(config, attributes, cause, refusal, monkeypatch):
    class Sound(gymnasium.Env):
        observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return self.observation_space.sample(), {}

    spec = gymnasium.envs.registration.EnvSpec("Mistaken-v0", type("Mistaken", (Sound,), attributes))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert cause in refusal(["train", "--root_dir=run", f"--gin_file={config}_gymnasium", f"--env={spec.id}"])


@pytest.mark.parametrize(
    ("log", "bindings", "cause"),
    [
        (LOG, ["Log.reward='click'"], "there is no column 'click'"),
        (LOG, ["Log.holdout=20"], "holdout must be a number from 0 to 1"),
        (LOG, ["Log.observation='*'"], "'action' is not known before acting"),
        ("", [], "the file is empty"),
        (HEADER, [], "it has no rows"),
        (LOG.removeprefix(HEADER), [], "there is no column 'feature_*'"),
        (LOG.replace("propensity", "reward"), [], "more than one column is called 'reward'"),
        (LOG + ",games,0.5,1\n", [], "row 11, column 'feature_age': an empty cell"),
        (LOG + "34,games,0.5,1,7\n", [], "do not fit its header"),
    ],
    ids=lambda value: "log" if "\n" in value else None,
)
def test_a_wrong_log_or_column(log, bindings, cause, refusal):
    assert cause in refusal([*FROM_LOG, *(f"--gin_param={binding}" for binding in bindings)], {"log.csv": log})


@pytest.mark.parametrize(
    ("arguments", "files", "cause"),
    [
        *[
            (
                command,
                {**CONFIG, CHECKPOINT: '{"about": "written by tfrl", "format_version": 99}'},
                "has format version 99",
            )
            for command in (TRAIN, EVALUATE, EXPORT, SCORE)
        ],
        (SCORE, {"run/log.json": '{"format_version": 99}'}, "has format version 99"),
        (TRAIN, {CHECKPOINT: "cut short"}, "every checkpoint in run/checkpoints is damaged"),
        (EXPORT, {CHECKPOINT: "cut short"}, "config.gin is missing"),
        (TRAIN, {"run/config.gin": "Run.seed = ("}, "config.gin is damaged"),
        (SCORE, {"run/log.json": "{"}, "log.json is damaged"),
        (EXPORT, CONFIG, "there is no checkpoint"),
        (EXPORT, {"run/config.gin": "Run.seed = 0\nmy notes\n"}, "config.gin, line 2"),
        ([*EXPORT, "--format=litert", "--output=model"], CONFIG, "must end in .tflite"),
        (EVALUATE, {"run/policy/saved_model.pb": "cut short"}, "is damaged, or is not tfrl's export"),
        (["report", "run"], {"run/metrics.csv": "steps\n1\n", "run/summary.json": "{"}, "cannot read the run in"),
    ],
)
def test_a_damaged_or_later_run_folder(arguments, files, cause, refusal):
    assert cause in refusal(arguments, files)


def test_mixed_up_arguments_in_python(tmp_path):
    env, other = CartPole(), Acrobot()
    agent = small_agent(env)
    for mistake, cause in {
        lambda: DqnAgent(env.action_spec(), env.time_step_spec()): r"first argument is env.time_step_spec\(\)",
        lambda: Trainer(agent, env, tmp_path): "environment must be a tfrl Environment",
        lambda: Trainer(gymnasium.make("CartPole-v1"), agent, tmp_path): "such as GymnasiumEnvironment",
        lambda: Trainer(env, DqnAgent, tmp_path): "agent must be an object, not a class",
        lambda: Trainer(other, agent, tmp_path): "the agent was made for",
    }.items():
        with pytest.raises(ValueError, match=cause):
            mistake()


@pytest.mark.parametrize(
    ("arguments", "module", "extra"),
    [
        (FROM_LOG, "pandas", "logs"),
        (SCORE, "pyarrow", "logs"),
        (["train", "--root_dir=run", "--gin_file=drq_atari"], "ale_py", "atari"),
        (SWEEP, "ray", "ray"),
    ],
)
def test_a_missing_extra_names_its_install_command(arguments, module, extra, refusal, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == module else find(name, *rest))
    monkeypatch.setattr(cluster, "connected", CONNECTED)
    assert f"pip install 'tfrl[{extra}]'" in refusal(arguments)
