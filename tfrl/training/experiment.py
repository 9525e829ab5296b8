"""What the commands do: from gin files to a run, and from a run folder to a score or an export."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin
import keras
import tensorflow as tf

from tfrl.agents import Agent
from tfrl.environments import Environment, GymnasiumEnvironment
from tfrl.faults import check_counts
from tfrl.training import config
from tfrl.training.export import score_export
from tfrl.training.feeds import default_feed
from tfrl.training.run_folder import RunFolder
from tfrl.training.trainer import Trainer

# These leave what a run learns as it is, so they may differ when it resumes.
_FREE_TO_CHANGE = {"Run.steps", "Run.threads"} | {
    f"Trainer.{name}" for name in ("checkpoint_seconds", "final_episodes", "log_interval", "mode", "progress")
}


@dataclasses.dataclass
class Run:
    """The top of a gin file. Classes are named without parentheses, since each is called with the specs and the seed.

    Attributes:
        environment: Called with `seed`.
        agent: Called with the environment's time step spec and action spec, and `seed`.
        steps: When to stop.
        seed: The run's one seed.
        threads: TensorFlow's threads, within an op and across ops; 0 is one a core. One is fastest for small networks.
    """

    environment: Callable[..., Environment] | None = None
    agent: Callable[..., Agent] | None = None
    steps: int = 100_000
    seed: int = 0
    threads: int = 0

    def build(self, root_dir: str | Path) -> Trainer:
        environment = self.make_environment()
        agent = self._class("agent")(environment.time_step_spec(), environment.action_spec(), seed=self.seed)
        feed = gin.get_configurable(default_feed(agent))(environment, agent, seed=self.seed)
        return gin.get_configurable(Trainer)(environment, agent, root_dir, feed=feed, seed=self.seed)

    def make_environment(self) -> Environment:
        check_counts(0, seed=self.seed, steps=self.steps, threads=self.threads)
        keras.utils.set_random_seed(self.seed % 2**32)  # For users' own layers.
        return self._class("environment")(seed=self.seed)

    def _class(self, name: str) -> Callable[..., Any]:
        if not callable(value := getattr(self, name)):
            example = {"environment": "@CartPole", "agent": "@DqnAgent"}[name]
            raise ValueError(f"Run.{name} must name a class without parentheses, such as {example}; got {value!r}")
        return value


_configured_run = config.register(Run, "tfrl")


def configure(
    files: Sequence[str | Path],
    bindings: Sequence[str] = (),
    seed: int | None = None,
    steps: int | None = None,
    env: str | None = None,
) -> Run:
    """Parses the files, then the bindings, then the command's flags. Later ones win."""
    flags = [f"Run.{name} = {value}" for name, value in (("seed", seed), ("steps", steps)) if value is not None]
    if env is not None:
        flags += ["Run.environment = @GymnasiumEnvironment", f"GymnasiumEnvironment.id_or_factory = {env!r}"]
    config.parse(files, [*bindings, *flags])
    return _configured_run()


def train(
    root_dir: str | Path, files: Sequence[str | Path], bindings: Sequence[str] = (), **flags: Any
) -> dict[str, Any]:
    """Starts or resumes a run, and returns its summary. `flags` are those of `configure`."""
    run = configure(files, bindings, **flags)
    if run.threads:
        tf.config.threading.set_intra_op_parallelism_threads(run.threads)
        tf.config.threading.set_inter_op_parallelism_threads(run.threads)
    trainer = run.build(root_dir)
    text = gin.operative_config_str()
    _refuse_idle(bindings, text)
    if trainer.folder.config.exists():
        _refuse_changes(trainer.folder, text)
    return trainer.run(run.steps, text)


def evaluate(root_dir: str | Path, episodes: int, seed: int = 0, env: str | None = None) -> dict[str, Any]:
    """Scores a run's export on the run's environment, or on the Gymnasium environment `env`."""
    check_counts(1, episodes=episodes)
    folder = RunFolder(root_dir)
    if env is None:
        run = configure([_stored_config(folder, "name its environment with --env")])
        environment = run.make_environment()
    else:
        environment = GymnasiumEnvironment(env)
    if environment.episodic:
        return score_export(folder.policy, environment.clone(min(episodes, 20)), episodes, seed)
    trainer = run.build(root_dir)  # A bandit's world has moved on, so its decisions are made where the run left it.
    trainer.restore()
    return score_export(folder.policy, trainer.loop.environment, episodes, seed)


def export(root_dir: str | Path, output: str | Path | None = None) -> Path:
    """Exports the policy of a run's latest checkpoint, and returns where it went."""
    folder = RunFolder(root_dir)
    trainer = configure([_stored_config(folder, "call Trainer.restore and Trainer.export")]).build(root_dir)
    with folder.claimed():
        trainer.restore()
        trainer.export(output)
    return Path(output or folder.policy)


def _stored_config(folder: RunFolder, advice: str) -> Path:
    if not folder.checkpoints.is_dir() and not folder.config.exists():
        raise FileNotFoundError(f"there is no run in {folder.root}")
    if not folder.config.exists():
        raise FileNotFoundError(f"{folder.config} is missing; for a run made from Python, {advice}")
    return folder.config


def _refuse_idle(bindings: Sequence[str], operative: str) -> None:
    """A binding on the command line that nothing reads would leave its user with the wrong idea of the run."""
    used = {_short(name) for name in config.values(operative)}
    for name in config.values("\n".join(bindings)):
        if _short(name) not in used:
            raise ValueError(f"the binding of {name} has no effect: this run does not use it, or sets it itself")


def _short(name: str) -> str:
    return ".".join(name.rpartition("/")[2].split(".")[-2:])


def _refuse_changes(folder: RunFolder, operative: str) -> None:
    before, now = config.values(folder.config.read_text(encoding="utf-8-sig")), config.values(operative)
    changed = [name for name in sorted(before.keys() & now.keys() - _FREE_TO_CHANGE) if before[name] != now[name]]
    if changed:
        differences = "; ".join(f"{name} was {before[name]} and is now {now[name]}" for name in changed)
        raise ValueError(f"{folder.root} holds a run with other settings, so use another root_dir: {differences}")
