"""What the commands do: from gin files to a run, and from a run folder to a score or an export."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin
import keras
import tensorflow as tf

from tfrl import specs
from tfrl.agents import Agent
from tfrl.environments import ActionRepeat, Environment, GymnasiumEnvironment
from tfrl.environments.bandits import EnvironmentDynamics
from tfrl.evaluation.film import record_gif
from tfrl.faults import check_counts
from tfrl.logs import Log
from tfrl.logs.schema import EncodedEnvironment
from tfrl.state import refresh_constants
from tfrl.training import checkpoint_file, checkpoints, config, shipped, starting
from tfrl.training.bindings import Name, never_named, refuse_changes, refuse_idle, stored_values, values
from tfrl.training.distribution import Replicas, make_strategy
from tfrl.training.export import export_run, score_export
from tfrl.training.litert import require_suffix
from tfrl.training.loading import load_policy
from tfrl.training.log_feed import BATCH_SIZE, LogFeed, default_feed
from tfrl.training.run_folder import RunFolder
from tfrl.training.threads import use_threads
from tfrl.training.trainer import Trainer
from tfrl.trajectories import TimeStep

_EPISODES_AT_ONCE = 20


@dataclasses.dataclass
class Run:
    """The top of a gin file. Classes are named without parentheses, since each is called with the specs and the seed.

    Attributes:
        environment: Called with `seed`. With a `log`, it is optional, and only evaluates.
        log: `Log`, to learn from that and not by acting.
        start_from: Another run's folder, whose latest weights this run begins with. Its schedules start anew.
        wrappers: Each is called with the environment so far, in order.
        agent: Called with the environment's time step spec and action spec, and `seed`.
        steps: When to stop.
        seed: The run's one seed.
        threads: TensorFlow's threads, within an op and across ops; 0 is one a core. One is fastest for small networks.
        mixed_precision: Whether hidden layers compute in bfloat16. Weights, outputs and losses stay float32.
        strategy: "mirrored" for a replica on each of this machine's GPUs, or "multi_worker" for `TF_CONFIG`'s workers.
        cpu_replicas: For "mirrored" on a machine with no GPU.
    """

    environment: Callable[..., Environment] | None = None
    agent: Callable[..., Agent] | None = None
    steps: int = 100_000
    seed: int = 0
    threads: int = 0
    wrappers: Sequence[Callable[[Environment], Environment]] = ()
    mixed_precision: bool = False
    log: Callable[..., Log] | None = None
    start_from: str | None = None
    strategy: str | None = None
    cpu_replicas: int = 2

    def build(self, root_dir: str | Path) -> Trainer:
        self._prepare()
        folder = starting.with_schema(root_dir, self.start_from)
        schema, options = folder.read_schema() if folder else None, {}
        if self.log is None:
            environment = self.make_environment()
            environment = EncodedEnvironment(environment, schema) if schema else environment
        else:
            like = None if self.environment is None else self.make_environment()
            environment = self._class("log")(like=like, schema=schema)
            options = {} if like is None else {"eval_environment": like.clone(_EPISODES_AT_ONCE)}
        agent = self.make_agent(environment.time_step_spec(), environment.action_spec())
        feed = gin.get_configurable(default_feed(environment, agent))(environment, agent, seed=self.seed)
        trainer = gin.get_configurable(Trainer)
        return trainer(environment, agent, root_dir, feed=feed, start_from=self.start_from, seed=self.seed, **options)

    def make_agent(self, time_step_spec: TimeStep, action_spec: Any) -> Agent:
        keras.config.set_dtype_policy("mixed_bfloat16" if self.mixed_precision else "float32")
        return self._class("agent")(time_step_spec, action_spec, seed=self.seed)

    def _prepare(self) -> None:
        check_counts(0, seed=self.seed, steps=self.steps, threads=self.threads)
        keras.utils.set_random_seed(self.seed % 2**32)  # For users' own layers.

    def make_environment(self) -> Environment:
        self._prepare()
        if not isinstance(self.wrappers, Sequence) or not all(map(callable, self.wrappers)):
            raise ValueError(f"Run.wrappers must be a list of classes, such as [@FrameStack]; got {self.wrappers!r}")
        return functools.reduce(
            lambda inner, wrap: wrap(inner), self.wrappers, self._class("environment")(seed=self.seed)
        )

    def _class(self, name: str) -> Callable[..., Any]:
        example, kind = {
            "environment": ("@CartPole, or @GymnasiumEnvironment with yours as its id_or_factory", Environment),
            "agent": ("@DqnAgent", Agent),
            "log": ("@Log", Log),
        }[name]
        if isinstance(getattr(self, name), type) and issubclass(getattr(self, name), EnvironmentDynamics):
            example = "@NonStationaryStochasticEnvironment, with yours as its environment_dynamics"
        if not callable(value := getattr(self, name)) or (isinstance(value, type) and not issubclass(value, kind)):
            got = value.__name__ if isinstance(value, type) else repr(value)
            raise ValueError(
                f"Run.{name} must name a class of {kind.__name__}, without parentheses, such as {example}; got {got}"
            )
        return value


_configured_run = config.register(Run, "tfrl")


def configure(files: Sequence[str | Path], bindings: Sequence[str] = (), **flags: Any) -> Run:
    """Parses the files, then the bindings, then the command's flags: `seed`, `steps` and `env`. Later ones win."""
    config.parse(files, [*bindings, *_as_bindings(**flags)])
    return _configured_run()


def _as_bindings(seed: int | None = None, steps: int | None = None, env: str | None = None) -> list[str]:
    flags = [f"Run.{name} = {value}" for name, value in (("seed", seed), ("steps", steps)) if value is not None]
    if env is not None:
        flags += ["Run.environment = @GymnasiumEnvironment", f"GymnasiumEnvironment.id_or_factory = {env!r}"]
    return flags


def train(
    root_dir: str | Path, files: Sequence[str | Path], bindings: Sequence[str] = (), **flags: Any
) -> dict[str, Any]:
    """Starts or resumes a run, and returns its summary. `flags` are those of `configure`."""
    replicas, trainers, steps, text = prepare(root_dir, files, bindings, **flags)
    return replicas.run(lambda trainer: trainer.run(steps, text), trainers)[0]


def prepare(
    root_dir: str | Path, files: Sequence[str | Path], bindings: Sequence[str] = (), **flags: Any
) -> tuple[Replicas, list[Trainer], int, str | None]:
    """This process's replicas, their trainers, and the arguments for `Trainer.run`."""
    inherited = config.parse(files, [*bindings, *_as_bindings(**flags)])
    run = _configured_run()
    use_threads(run.threads)
    for gpu in tf.config.list_physical_devices("GPU"):  # Or the first process would take all of each one's memory.
        tf.config.experimental.set_memory_growth(gpu, True)
    replicas = Replicas(make_strategy(run.strategy, run.cpu_replicas) if run.strategy is not None else None)
    trainers = replicas.build(lambda: run.build(root_dir))
    text, folder = gin.operative_config_str(), trainers[0].folder
    # A later file, a class or an environment may displace a file's bindings on purpose. Nothing else does.
    displaced = len(files) > 1 or any("@" in binding or "None" in binding for binding in bindings)
    stated = {} if displaced else values(shipped.find(files[0]).read_text(encoding="utf-8-sig"))
    if flags.get("env"):
        stated = never_named(stated, "\n".join(shipped.texts(files)))
    stated |= values("\n".join(bindings))
    refuse_idle({inherited.get(name, name): value for name, value in stated.items()}, text)
    if folder.config.exists():
        refuse_changes(folder.config, text, gin.config_str())
    done = trainers[0].steps if trainers[0].restore() else 0
    if done and not folder.config.exists():
        raise FileNotFoundError(f"{folder.config} is missing, so there is no telling whether the settings are the same")
    return replicas, trainers, run.steps, None if done > run.steps else text


def evaluate(
    root_dir: str | Path, episodes: int, seed: int = 0, env: str | None = None, gif: str | Path | None = None
) -> dict[str, Any]:
    """Scores a run's export on the run's environment, or on the Gymnasium environment `env`, and perhaps films it."""
    check_counts(1, episodes=episodes)
    folder = RunFolder(root_dir)
    if env is None:
        run = configure([_stored_config(folder, "name its environment with --env")])
        if run.environment is None and run.log:
            raise ValueError(
                "this run has no environment: name one with --env, or judge it on a log with tfrl estimate"
            )
        environment = run.make_environment()
        if not environment.episodic:  # A bandit's world has moved on, so decisions are made where the run left it.
            if gif is not None:
                raise ValueError("a bandit has no episodes to film")
            trainer = run.build(root_dir)
            trainer.restore()
            score = score_export(folder.policy, trainer.loop.environment, episodes, seed)
            return {"reward_per_decision": score["return_mean"], "decisions": episodes}
        environment = gin.get_bindings(Trainer).get("eval_environment") or environment.clone(
            min(episodes, _EPISODES_AT_ONCE)
        )
    elif folder.config.exists() and any(map(_shapes_gymnasium, stored_values(folder.config).items())):
        environment = _on_gymnasium(folder, env).clone(min(episodes, _EPISODES_AT_ONCE))
    else:  # The config is not needed, and so nor are the modules that it imports.
        environment = GymnasiumEnvironment(env, min(episodes, _EPISODES_AT_ONCE))
    score = score_export(folder.policy, environment, episodes, seed)
    if gif is not None:
        record_gif(load_policy(folder.policy), environment, gif, seed)
    return score


def export(root_dir: str | Path, output: str | Path | None = None, litert: bool = False) -> Path:
    """Exports the policy of a run's latest checkpoint, and returns where it went."""
    folder = RunFolder(root_dir)
    run = configure([_stored_config(folder, "call Trainer.export")])
    output = output or (folder.root / "policy.tflite" if litert else folder.policy)
    if litert:
        require_suffix(Path(output))
    with folder.claimed():
        if folder.schema.exists() and not gin.get_bindings(Trainer).get("keep_best"):  # The log may be gone by now.
            export_agent(folder, restored_agent(folder)[0], run.seed, output)
        else:
            run.build(root_dir).export(output)
    return Path(output)


def restored_agent(folder: RunFolder) -> tuple[Agent, Path, int]:
    """The agent of a run on a log, without reading the log; the checkpoint that it is from; and its batch size."""
    schema, latest = folder.read_schema(), checkpoints.latest(folder.checkpoints)
    if latest is None:
        raise FileNotFoundError(f"there is no checkpoint in {folder.checkpoints}")
    run = configure([_stored_config(folder, "train with the tfrl command")])
    agent = run.make_agent(specs.time_step_spec(schema.observation_spec()), schema.action_spec())
    checkpoint_file.restore(latest, agent.variables, "agent")
    refresh_constants(agent)
    return agent, latest, gin.get_bindings(LogFeed).get("batch_size", BATCH_SIZE)


def export_agent(folder: RunFolder, agent: Agent, seed: int, output: str | Path | None = None) -> None:
    export_run(agent.policy, folder.read_schema(), folder, output, int(agent.train_step_counter), seed)


def _on_gymnasium(folder: RunFolder, env: str) -> Environment:
    """`env` with the run's wrappers. It repeats actions itself."""
    run = configure([folder.config], env=env)
    others = [wrap for wrap in run.wrappers if ActionRepeat not in getattr(wrap, "__mro__", ())]
    if repeats := len(run.wrappers) - len(others):
        times = gin.get_bindings(ActionRepeat)["times"] ** repeats
        run = configure([folder.config], [f"GymnasiumEnvironment.action_repeat = {times}"], env=env)
    run.wrappers = others
    return run.make_environment()


def _shapes_gymnasium(binding: tuple[Name, str]) -> bool:
    name, value = binding
    return name.parameter.startswith("GymnasiumEnvironment.") or (name.parameter == "Run.wrappers" and "@" in value)


def _stored_config(folder: RunFolder, advice: str) -> Path:
    if not folder.checkpoints.is_dir() and not folder.config.exists():
        raise FileNotFoundError(f"there is no run in {folder.root}")
    if not folder.config.exists():
        raise FileNotFoundError(f"{folder.config} is missing; for a run made from Python, {advice}")
    return folder.config
