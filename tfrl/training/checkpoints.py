"""A run's folder of checkpoints. It keeps the newest two, so that one is left if the other is damaged."""

import warnings
from pathlib import Path
from typing import Any

from tfrl.replicas import Replica
from tfrl.training import checkpoint_file
from tfrl.training.checkpoint_file import Variables

_KEPT = 2
_NAMES = f"step-{'[0-9]' * 12}.h5"


def saved(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob(_NAMES))


def latest(folder: Path) -> Path | None:
    """The newest that is intact, or None if there is no checkpoint at all."""
    paths = saved(folder)
    found = next(filter(checkpoint_file.is_intact, reversed(paths)), None)
    if paths and found is None:
        raise OSError(f"every checkpoint in {folder} is damaged: put back a copy, or use another root_dir")
    if found and found != paths[-1]:
        warnings.warn(f"{paths[-1]} is damaged, so {found.name} is used in its place", stacklevel=1)
    return found


def tidy(folder: Path) -> None:
    """Deletes what a killed save left, and renames the damaged checkpoints that `latest` passes over."""
    for partial in folder.glob(f".{_NAMES}.partial"):
        partial.unlink()
    if newest := latest(folder):
        for path in saved(folder):
            if path > newest:
                path.replace(path.with_suffix(".damaged"))


def in_step(folder: Path, replica: Replica) -> None:
    """Replicas save together, but one may have been killed before it finished. The others then drop that checkpoint."""
    numbers = list(map(number, saved(folder)))
    (newest,) = replica.poll(max(numbers, default=0))
    ahead = [path for path in saved(folder) if number(path) > min(newest)]
    held, revised = replica.poll(
        min(newest) in numbers or not any(newest), any(checkpoint_file.read_record(path)["rewarded"] for path in ahead)
    )
    if any(revised):
        raise ValueError("only the first replica has what `tfrl learn` taught: use a new root_dir, and Run.start_from")
    if not all(held):
        raise ValueError(f"the replicas share no checkpoint: their newest are at steps {list(map(int, newest))}")
    for path in ahead:
        path.unlink()


def save(folder: Path, steps: int, variables: Variables, record: dict[str, Any]) -> Path:
    path = _path(folder, max([steps, *map(number, saved(folder))]))  # A revision may be ahead of the steps.
    checkpoint_file.write(path, variables, record)
    _prune(folder)
    return path


def revise(path: Path, part: str, variables: Variables, record: dict[str, Any]) -> None:
    """Adds a checkpoint after the one at `path`, and equal to it but for one part's variables and the record."""
    checkpoint_file.write_revised(_path(path.parent, number(path) + 1), path, part, variables, record)
    _prune(path.parent)


def number(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def _path(folder: Path, number: int) -> Path:
    return folder / f"step-{number:012d}.h5"


def _prune(folder: Path) -> None:
    for old in saved(folder)[:-_KEPT]:
        old.unlink()
