"""What a run leaves beside its checkpoints and metrics: a summary, a picture, and a note of its log."""

import importlib.metadata
import platform
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.environments import Environment
from tfrl.logs import Log, learned
from tfrl.training.curve import Row, draw_curve
from tfrl.training.loop import TrainingLoop
from tfrl.training.record import Record
from tfrl.training.run_folder import RunFolder


def note_log(folder: RunFolder, source: Environment, start_from: str | Path | None) -> None:
    """Its schema, and the rows that this run and the one that it started from learn from."""
    if source.schema and not folder.schema.exists():
        if start_from is not None and (earlier := RunFolder(start_from).learned).exists():
            shutil.copytree(earlier, folder.learned, dirs_exist_ok=True)
        if isinstance(source, Log):
            learned.remember(folder.learned, source.schema.digest, source.hashes(source.learned_rows))
        folder.write_schema(source.schema)


def draw(folder: RunFolder, loop: TrainingLoop, rows: Sequence[Row]) -> None:
    logs = {"true": loop.environment.changes, "detected": loop.agent.changes}
    changes = [{"kind": kind, **change} for kind, log in logs.items() if log for change in log.read()]
    if any(logs.values()):
        folder.write_changes(changes)
    draw_curve(folder.curve, rows, changes)


def summarise(loop: TrainingLoop, record: Record, score: dict[str, Any]) -> dict[str, Any]:
    """With no `score` of the export, the run's own metrics stand in."""
    figures = loop.figures()
    versions = {name: importlib.metadata.version(name) for name in ("tfrl", "keras", "gymnasium", "numpy")}
    return {
        "steps": figures["steps"],
        "updates": figures["updates"],
        "seconds": round(record.seconds, 3),
        "mode": record.mode,
        "device": loop.device,
        "replicas": record.replicas,
        "seed": record.seed,
        **(score or {name: figures[name] for name in loop.metrics}),
        **({"rows": loop.environment.learned_rows} if isinstance(loop.environment, Log) else {}),
        "versions": versions | {"tensorflow": tf.__version__, "python": platform.python_version()},
    }
