"""What a run takes from the one that it starts from: what was learned, and none of its settings or clocks."""

from pathlib import Path

import keras

from tfrl.agents import Agent
from tfrl.logs import Schema
from tfrl.seeding import RandomStream
from tfrl.state import parts_of
from tfrl.training import checkpoint_file, checkpoints
from tfrl.training.run_folder import RunFolder

_CLOCKS = ("train_step_counter", "collect_policy/_steps")


def take_agent(agent: Agent, source: str | Path) -> None:
    """An optimizer is left out, as it holds its learning rate, and its place in a schedule that may be spent."""
    if (path := checkpoints.latest(RunFolder(source).checkpoints)) is None:
        raise FileNotFoundError(f"there is no run in {source} to start from")
    fresh = [*_CLOCKS, *parts_of(agent, keras.optimizers.Optimizer | RandomStream)]
    checkpoint_file.restore(path, agent.variables, "agent", without=fresh)


def with_schema(root_dir: str | Path, source: str | Path | None) -> RunFolder | None:
    """Once begun, a run has its own copy of the schema, so the folder that it started from may go."""
    folders = map(RunFolder, [root_dir, source] if source else [root_dir])
    return next((folder for folder in folders if folder.schema.exists()), None)


def take_scales(schema: Schema | None, root_dir: str | Path, source: str | Path) -> None:
    """Has `schema` standardise observations as the weights expect: not at all, if they learned in an environment."""
    if (folder := with_schema(root_dir, source)) is None:
        if schema:
            schema.mean, schema.deviation = [0.0] * len(schema.mean), [1.0] * len(schema.mean)
        return
    earlier = folder.read_schema()
    if schema is None or _meaning(schema) != _meaning(earlier):
        raise ValueError(
            f"{folder.root} learned from a log, whose columns and actions this run lacks: "
            "give Log that run's schema, or use Run.start_from with the tfrl command, which translates them"
        )
    schema.mean, schema.deviation = earlier.mean, earlier.deviation


def _meaning(schema: Schema) -> tuple[object, ...]:
    return [(column.name, column.width, column.vocabulary) for column in schema.columns], schema.actions
