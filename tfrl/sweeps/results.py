"""Run folders, read and grouped by their settings, with statistics over their seeds (Agarwal et al., 2021)."""

import collections
import csv
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from tfrl.training import bindings, curve

_CURVES = {
    "eval_return": "return",
    "train_return": "return",
    "regret_per_decision": "regret",
    "reward_per_decision": "reward",
    "loss": "loss",
}
_FINALS = ("return_mean", "regret_per_decision", "reward_per_decision")
_NEARLY = 0.95  # A batch of environments overshoots its steps, and each seed by another amount.
_IGNORED = {"Run.seed", *bindings.FREE_TO_CHANGE}


class Run(NamedTuple):
    folder: Path
    settings: dict[str, str]
    rows: list[dict[str, float | None]]
    summary: dict[str, Any]
    seed: str | None

    def curve(self) -> tuple[str, np.ndarray, np.ndarray]:
        """What is plotted, the steps, and its values."""
        for column, label in _CURVES.items():
            steps, values = (curve.between_rows if column.endswith("decision") else curve.series)(self.rows, column)
            if len(steps):
                return label, steps, values
        return "", np.zeros(0), np.zeros(0)

    def steps(self) -> float:
        return self.rows[-1]["steps"] or 0 if self.rows else 0

    def score(self) -> float | None:
        return next((self.summary[name] for name in _FINALS if self.summary.get(name) is not None), None)


def groups(paths: Sequence[Path]) -> list[list[Run]]:
    """The runs in or below `paths`. Those in a group differ only in their seed, and in where they stopped."""
    folders: set[Path] = set()
    for path in paths:
        links = filter(Path.is_symlink, path.rglob("*"))  # Links behind links are not followed: they may go round.
        tables = (file for root in (path, *links) for file in root.rglob("metrics.csv"))
        if not (found := set(filter(_is_run, (file.parent.resolve() for file in tables)))):
            raise FileNotFoundError(f"there is no run in or below {path}")
        folders |= found
    grouped = collections.defaultdict(list)
    for run in map(_read, sorted(folders)):
        # A run made from Python has no config, so only a name that ends in its seed says which others are like it.
        unseeded = re.sub(rf"(?<!\d){run.seed}$", "", str(run.folder))
        grouped[tuple(sorted(run.settings.items())) or unseeded].append(run)
    return list(map(_one_of_each_seed, grouped.values()))


def by_length(runs: Sequence[Run]) -> list[list[Run]]:
    """Sets whose scores can be pooled, longest first. Runs that have no score yet go with the first."""
    sets: list[list[Run]] = [[]]
    for run in sorted(runs, key=lambda run: (run.score() is None, -run.steps())):
        if run.score() is not None and sets[-1] and run.steps() < _NEARLY * sets[-1][0].steps():
            sets.append([])
        sets[0 if run.score() is None else -1].append(run)
    return [sorted(each, key=lambda run: run.folder) for each in sets]


def interquartile_mean(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Along the first axis, with a 95% percentile bootstrap interval. One seed has no interval, so NaN."""

    def statistic(x: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(x, 0.25, axis)

    centre = statistic(values, 0)
    if len(values) < 2:
        return centre, centre * np.nan, centre * np.nan
    interval = stats.bootstrap([values], statistic, n_resamples=2000, batch=200, method="percentile", rng=0)
    return centre, interval.confidence_interval.low, interval.confidence_interval.high


def mean_curve(runs: Sequence[Run]) -> tuple[np.ndarray, ...]:
    """Steps, and `interquartile_mean` there, as far as every run with a curve got."""
    curves = [(steps, values) for _, steps, values in map(Run.curve, runs) if len(steps)]
    end = min(steps[-1] for steps, _ in curves)
    grid = np.linspace(min(end, max(steps[0] for steps, _ in curves)), end, 100)
    return grid, *interquartile_mean(np.array([np.interp(grid, *each) for each in curves]))


def _one_of_each_seed(runs: list[Run]) -> list[Run]:
    """The longest, of those with a score if any has one. A copy would narrow the interval, as if it were evidence."""
    kept: dict[Any, Run] = {}
    for run in sorted(runs, key=lambda run: (run.score() is None, -run.steps())):
        if (first := kept.setdefault(run.folder if run.seed is None else run.seed, run)) is not run:
            warnings.warn(f"{run.folder} is left out: it has the settings and seed of {first.folder}", stacklevel=1)
    return sorted(kept.values(), key=lambda run: run.folder)


def _is_run(folder: Path) -> bool:
    return folder.parent.name != "replicas" and any((folder / x).exists() for x in ("checkpoints", "summary.json"))


def _read(folder: Path) -> Run:
    config, summary = folder / "config.gin", folder / "summary.json"
    try:
        bound = bindings.stored_values(config) if config.exists() else {}
        with (folder / "metrics.csv").open(newline="", encoding="utf-8-sig") as file:
            table = csv.DictReader(file, skipinitialspace=True)
            table.fieldnames = ["_".join(name.lower().split()) for name in table.fieldnames or ()]
            if table.fieldnames and "steps" not in table.fieldnames:
                raise ValueError("metrics.csv has no column 'steps', between commas")
            rows = [
                {name: float(row[name]) if row.get(name) else None for name in ("steps", *_CURVES)} for row in table
            ]
        final = dict(json.loads(summary.read_bytes())) if summary.exists() else {}
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot read the run in {folder}: {error}") from None
    settings = {str(name): value for name, value in bound.items() if str(name) not in _IGNORED}
    rows = [row for row in rows if row["steps"]]
    outdated = bool(rows) and final.get("steps", np.inf) < rows[-1]["steps"]  # The run went on, and has not finished.
    seed = str(final["seed"]) if "seed" in final else bound.get(bindings.Name("", "Run.seed"))
    return Run(folder, settings, rows, {} if outdated else final, seed)
