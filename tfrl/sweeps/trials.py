"""Which runs a sweep is made of, and how far each has got."""

import ast
import dataclasses
import hashlib
import itertools
import json
import math
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfrl.files import write_text
from tfrl.training import shipped

MOST_TRIALS = 10_000
_DRAWS = {
    "uniform": lambda rng, low, high: _rounded(rng.uniform(low, high), low, high),
    "loguniform": lambda rng, low, high: _rounded(math.exp(rng.uniform(math.log(low), math.log(high))), low, high),
    "randint": lambda rng, low, high: rng.randint(low, high),
    "choice": lambda rng, *options: rng.choice(options),
}


@dataclasses.dataclass(frozen=True)
class Trial:
    """The arguments of one `tfrl train`."""

    folder: Path
    files: tuple[str, ...]
    bindings: tuple[str, ...]
    flags: dict[str, Any]
    texts: str  # A digest of the files, and of those that they include.

    def outcome(self) -> dict[str, Any]:
        """`state` is "waiting", "stopping", "stopped", "finished" or "failed". Another command makes it wait again."""
        path = self.folder / "trial.json"
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        return stored if stored.get("command") == self._command() else {"state": "waiting"}

    def record(self, state: str, **details: Any) -> None:
        outcome = {"state": state, **details, "command": self._command()}
        write_text(self.folder / "trial.json", json.dumps(outcome, indent=2))

    def _command(self) -> str:
        return _digest([self.texts, self.bindings, self.flags])


def plan(
    root: Path,
    files: Sequence[str],
    bindings: Sequence[str],
    seeds: Sequence[int],
    grid: Sequence[str] = (),
    draws: Sequence[str] = (),
    samples: int = 10,
    **flags: Any,
) -> list[Trial]:
    """Every seed of every point of the grid, with each of the random samples. More of any keeps the earlier trials."""
    axes = [[(name, value) for value in _listed(name, text)] for name, text in map(_split, grid)]
    count = math.prod(map(len, axes)) * (samples if draws else 1) * len(seeds)
    if not 0 < count <= MOST_TRIALS:
        raise ValueError(f"a sweep has 1 to {MOST_TRIALS:,} trials; this one would have {count:,}")
    drawn = [
        [(name, _draw(name, text, n)) for name, text in map(_split, draws)] for n in range(samples if draws else 1)
    ]
    if fixed := {"Run.seed", "Run.threads"} & {_split(binding)[0] for binding in (*grid, *draws)}:
        raise ValueError(f"{fixed.pop()} cannot be searched: --seeds gives the seeds, and trials share their threads")
    if min(*seeds, flags.get("steps") or 0) < 0:
        raise ValueError("--seeds and --steps cannot be negative")
    trials, texts = {}, _digest(shipped.texts(files))
    for point, sample, seed in itertools.product(itertools.product(*axes), drawn, seeds):
        setting = sorted([*point, *sample])
        if len(dict(setting)) < len(setting):
            raise ValueError(f"a binding is searched twice, among {[name for name, _ in setting]}")
        folder = root / _folder_name(setting) / f"seed-{seed}"
        searched = (f"{name} = {value}" for name, value in setting)
        trials[folder] = Trial(folder, tuple(files), (*bindings, *searched), {**flags, "seed": seed}, texts)
    return list(trials.values())


def _split(binding: str) -> tuple[str, str]:
    name, _, text = map(str.strip, binding.partition("="))
    return name, text


def _listed(name: str, text: str) -> list[str]:
    """The items of a list as gin's own text, which may name classes and macros."""
    try:
        tree = ast.parse(re.sub(r"[@%/]", "_", text), mode="eval").body
    except SyntaxError:
        tree = None
    if not isinstance(tree, ast.List):
        raise ValueError(f"--grid needs a list, as in 'DqnAgent.gamma=[0.9, 0.99]'; got {name}={text}")
    return [ast.get_source_segment(text, item) or "" for item in tree.elts]


def _draw(name: str, text: str, number: int) -> str:
    try:
        kind, _, arguments = text.removesuffix(")").partition("(")
        return repr(_DRAWS[kind](random.Random(f"{name} {number}"), *ast.literal_eval(f"[{arguments}]")))
    except KeyError, SyntaxError, TypeError, ValueError, IndexError:
        kinds = "uniform(low, high), loguniform(low, high) above 0, randint(low, high) or choice(a, b, ...)"
        raise ValueError(f"--random needs {kinds}; got {name}={text}") from None


def _rounded(value: float, low: float, high: float) -> float:
    """To four digits, after those that the ends of the range share."""
    low, high = sorted([low, high])
    shared = int(math.log10(max(-low, high) / (high - low))) if low < high else 0
    return min(max(float(f"{value:.{4 + shared}g}"), low), high)


def _folder_name(setting: list[tuple[str, str]]) -> str:
    if not setting:
        return ""
    words = "_".join(f"{name.rpartition('.')[2]}-{value}" for name, value in setting)
    return re.sub(r"[^\w.-]+", "", words, flags=re.ASCII)[:80] + "_" + _digest(setting)[:6]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
