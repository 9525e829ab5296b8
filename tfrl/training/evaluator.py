"""A run's evaluations: of the live policy as it learns, and of its export at the end."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl import specs
from tfrl.agents import Agent
from tfrl.environments import Environment
from tfrl.evaluation import Rollouts
from tfrl.execution import Compiler
from tfrl.logs.schema import RawPolicy
from tfrl.seeding import derive_seed
from tfrl.training.best import BestPolicy
from tfrl.training.export import export_run, score_export
from tfrl.training.run_folder import RunFolder


class Evaluator:
    """The arguments are `Trainer`'s. `environment` is None where there is none to evaluate in."""

    def __init__(
        self, training: Environment, agent: Agent, given: Environment | None, episodes: int, keep_best: bool, seed: int
    ) -> None:
        if given and (other := _interface(given)) != (ours := _interface(training)):
            advice = ". Make the log with like=eval_environment" if training.offline else ""
            raise ValueError(f"eval_environment must have the specs {ours}; got {other}{advice}")
        if given is training:
            raise ValueError("eval_environment must not be the training environment: evaluation would reset it")
        if training.offline and keep_best and not given:
            raise ValueError("keep_best needs an environment to evaluate in")
        if not training.episodic and not training.offline and (keep_best or given):
            raise ValueError("a bandit is scored as it learns, so keep_best and eval_environment do not apply")
        self.environment = given or (training.clone(episodes) if training.episodic else None)
        self.best = BestPolicy(agent) if keep_best else None
        self._agent, self._schema, self._episodes, self._seed = agent, training.schema, episodes, seed

    def compile(self, mode: str | None) -> Callable[[], None]:
        """Traces the evaluation. Returns the rest of the work, XLA's, which another thread may do."""
        assert self.environment
        policy = RawPolicy(self._agent.policy, self._schema) if self._schema else self._agent.policy
        self._rollouts = Rollouts(self.environment, policy.serve, Compiler(mode).loop)
        return self._rollouts.warm_up

    def evaluate(self, steps: int, check_in: Callable[[], None]) -> float:
        seed = derive_seed(self._seed, f"evaluation at {steps}")
        streams = [(x, x.numpy()) for x in self._agent.policy.variables.values() if x.dtype.is_integer]
        try:
            return self._rollouts.score(self._episodes, seed, check_in)["return_mean"]
        finally:  # A layer that always adds noise has drawn, which must not change what the run learns.
            for stream, position in streams:
                stream.assign(position)

    def export(self, folder: RunFolder, path: str | Path | None, live_is_best: bool) -> None:
        with self.best.swapped_in() if self.best and not live_is_best else contextlib.nullcontext():
            export_run(self._agent.policy, self._schema, folder, path, int(self._agent.train_step_counter), self._seed)

    def score_export(self, path: Path, episodes: int) -> dict[str, Any]:
        return score_export(path, self.environment, episodes, self._seed) if self.environment else {}


def _interface(environment: Environment) -> tuple[Any, Any]:
    """What the run's export takes and gives."""
    if schema := environment.schema:
        return specs.batched(schema.raw_observation_spec()), schema.raw_action_spec()
    return specs.batched(environment.observation_spec()), environment.action_spec()
