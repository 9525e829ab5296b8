"""What the commands do: from gin files to a run, and from a run folder to a score or an export."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gin
import keras

from tfrl.agents import Agent
from tfrl.environments import Environment, GymnasiumEnvironment
from tfrl.faults import check_counts
from tfrl.training import config, shipped
from tfrl.training.bindings import refuse_changes, refuse_idle
from tfrl.training.export import score_export
from tfrl.training.feeds import default_feed
from tfrl.training.run_folder import RunFolder
from tfrl.training.threads import use_threads
from tfrl.training.trainer import Trainer


@dataclasses.dataclass
class Run:
    """The top of a gin file. Classes are named without parentheses, since each is called with the specs and the seed.

    Attributes:
        environment: Called with `seed`.
        wrappers: Each is called with the environment so far, in order.
        agent: Called with the environment's time step spec and action spec, and `seed`.
        steps: When to stop.
        seed: The run's one seed.
        threads: TensorFlow's threads, within an op and across ops; 0 is one a core. One is fastest for small networks.
        mixed_precision: Whether hidden layers compute in bfloat16. Weights, outputs and losses stay float32.
    """

    environment: Callable[..., Environment] | None = None
    agent: Callable[..., Agent] | None = None
    steps: int = 100_000
    seed: int = 0
    threads: int = 0
    wrappers: Sequence[Callable[[Environment], Environment]] = ()
    mixed_precision: bool = False

    def build(self, root_dir: str | Path) -> Trainer:
        environment = self.make_environment()
        agent = self._class("agent")(environment.time_step_spec(), environment.action_spec(), seed=self.seed)
        feed = gin.get_configurable(default_feed(agent))(environment, agent, seed=self.seed)
        return gin.get_configurable(Trainer)(environment, agent, root_dir, feed=feed, seed=self.seed)

    def make_environment(self) -> Environment:
        check_counts(0, seed=self.seed, steps=self.steps, threads=self.threads)
        keras.utils.set_random_seed(self.seed % 2**32)  # For users' own layers.
        keras.config.set_dtype_policy("mixed_bfloat16" if self.mixed_precision else "float32")
        if not isinstance(self.wrappers, Sequence) or not all(map(callable, self.wrappers)):
            raise ValueError(f"Run.wrappers must be a list of classes, such as [@FrameStack]; got {self.wrappers!r}")
        return functools.reduce(
            lambda inner, wrap: wrap(inner), self.wrappers, self._class("environment")(seed=self.seed)
        )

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
    use_threads(run.threads)
    trainer = run.build(root_dir)
    text = gin.operative_config_str()
    # A later file, an environment or a class may displace a file's bindings on purpose. Nothing else does.
    displaced = len(files) > 1 or flags.get("env") or any("@" in binding or "None" in binding for binding in bindings)
    stated = [] if displaced else [shipped.find(files[0]).read_text(encoding="utf-8-sig")]
    refuse_idle("\n".join([*stated, *bindings]), text)
    if trainer.folder.config.exists():
        refuse_changes(trainer.folder.config, text, gin.config_str())
    already_further = trainer.restore() and trainer.steps > run.steps and trainer.folder.config.exists()
    return trainer.run(run.steps, None if already_further else text)


def evaluate(root_dir: str | Path, episodes: int, seed: int = 0, env: str | None = None) -> dict[str, Any]:
    """Scores a run's export on the run's environment, or on the Gymnasium environment `env`."""
    check_counts(1, episodes=episodes)
    folder = RunFolder(root_dir)
    if env is None:
        run = configure([_stored_config(folder, "name its environment with --env")])
        environment = run.make_environment()
        if not environment.episodic:  # A bandit's world has moved on, so decisions are made where the run left it.
            trainer = run.build(root_dir)
            trainer.restore()
            score = score_export(folder.policy, trainer.loop.environment, episodes, seed)
            return {"reward_per_decision": score["return_mean"], "decisions": episodes}
        if chosen := gin.get_bindings(Trainer).get("eval_environment"):
            return score_export(folder.policy, chosen, episodes, seed)
    else:
        environment = GymnasiumEnvironment(env)
    return score_export(folder.policy, environment.clone(min(episodes, 20)), episodes, seed)


def export(root_dir: str | Path, output: str | Path | None = None) -> Path:
    """Exports the policy of a run's latest checkpoint, and returns where it went."""
    folder = RunFolder(root_dir)
    trainer = configure([_stored_config(folder, "call Trainer.export")]).build(root_dir)
    with folder.claimed():
        trainer.export(output)
    return Path(output or folder.policy)


def _stored_config(folder: RunFolder, advice: str) -> Path:
    if not folder.checkpoints.is_dir() and not folder.config.exists():
        raise FileNotFoundError(f"there is no run in {folder.root}")
    if not folder.config.exists():
        raise FileNotFoundError(f"{folder.config} is missing; for a run made from Python, {advice}")
    return folder.config
