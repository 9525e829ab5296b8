"""Checkpoints: one HDF5 file each, with a dataset for every variable and a JSON record for the rest.

Variables are copied a block at a time, so a large replay is never in memory twice. `tf.train.Checkpoint` would
restore each variable through a whole second tensor.
"""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf

from tfrl.files import written_whole
from tfrl.replicas import Replica
from tfrl.state import Stateful

FORMAT_VERSION = 1
_BLOCK_BYTES = 4 << 20
_KEPT = 2


def latest(folder: Path) -> Path | None:
    return max(_saved(folder), default=None)


def in_step(folder: Path, replica: Replica) -> None:
    """Replicas save together, but one may have been killed before it finished. The others then drop that checkpoint."""
    numbers = sorted(map(_number, _saved(folder)))
    (newest,) = replica.poll(max(numbers, default=0))
    (held,) = replica.poll(min(newest) in (numbers or [0]))
    if not all(held):
        raise ValueError(f"the replicas share no checkpoint: their newest are at steps {list(map(int, newest))}")
    for path in _saved(folder):
        if _number(path) > min(newest):
            path.unlink()


def save(folder: Path, steps: int, variables: dict[str, tf.Variable], record: dict[str, Any]) -> Path:
    """Adds a checkpoint to a run's folder of them, then deletes all but the newest two."""
    path = folder / f"step-{max([steps, *map(_number, _saved(folder))]):012d}.h5"  # A revision may be ahead.
    _write_file(path, folder / "partial.h5", variables, record)
    _prune(folder)
    return path


def revise(path: Path, part: str, variables: dict[str, tf.Variable], record: dict[str, Any]) -> None:
    """Adds a checkpoint after the one at `path`, and equal to it but for one part's variables and the record."""
    with written_whole(path.with_name(f"step-{_number(path) + 1:012d}.h5"), path.with_name("partial.h5")) as stream:
        stream.write(path.read_bytes())
        with h5py.File(stream, "r+") as file:
            del file["record"]
            file["record"] = json.dumps(record)
            for name, variable in variables.items():
                file[f"variables/{part}/{name}"][()] = variable.numpy()
    _prune(path.parent)


def save_state(part: Stateful, path: str | Path) -> None:
    """Writes all the state of an agent, or of any other part, to one file. It may replace an earlier such file."""
    if (path := Path(path)).exists():
        read_record(path)
    _write_file(path, path.with_name(f".{path.name}.partial"), part.variables, {})


def restore_state(part: Stateful, path: str | Path) -> None:
    """Loads what `save_state` wrote into a part that was made with the same arguments."""
    restore(Path(path), part.variables)


def read_record(path: Path) -> dict[str, Any]:
    with _open(path) as file:
        return json.loads(file["record"][()])


def restore(path: Path, variables: dict[str, tf.Variable], part: str = "") -> None:
    """Loads every variable, or those of one part. If the file holds other variables than these, it changes none."""
    with _open(path) as file:
        names: list[str] = []
        group = file[f"variables/{part}"]
        group.visit(names.append)
        stored = {name: item for name in names if isinstance(item := group[name], h5py.Dataset)}
        for name in sorted(stored.keys() | variables.keys()):
            there, here = (tuple(side[name].shape) if name in side else "absent" for side in (stored, variables))
            if there != here:
                raise ValueError(f"{path} was saved with other settings: {name} is {there} there and {here} here")
        for name, variable in variables.items():
            _read(stored[name], variable)


def _saved(folder: Path) -> Iterator[Path]:
    return folder.glob(f"step-{'[0-9]' * 12}.h5")


def _number(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def _prune(folder: Path) -> None:
    for old in sorted(_saved(folder))[:-_KEPT]:
        old.unlink()


def _write_file(path: Path, partial: Path, variables: dict[str, tf.Variable], record: dict[str, Any]) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path, partial) as stream, h5py.File(stream, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file["record"] = json.dumps(record)
        for name, variable in variables.items():
            _write(file, f"variables/{name}", variable)


def _open(path: Path) -> h5py.File:
    try:
        file = h5py.File(path)
    except OSError as error:
        raise OSError(f"cannot read the checkpoint {path}: {error}") from error
    if (version := file.attrs.get("format_version")) != FORMAT_VERSION:
        file.close()
        raise ValueError(f"{path} has format version {version}, and this tfrl reads version {FORMAT_VERSION}")
    return file


def _block_rows(variable: tf.Variable) -> int | None:
    """The rows in one block, or None if the whole variable fits in one."""
    if math.prod(variable.shape) * variable.dtype.size <= _BLOCK_BYTES:
        return None
    return max(1, _BLOCK_BYTES // (math.prod(variable.shape[1:]) * variable.dtype.size))


def _write(file: h5py.File, name: str, variable: tf.Variable) -> None:
    if (rows := _block_rows(variable)) is None:
        file[name] = variable.numpy()
        return
    dataset = file.create_dataset(
        name, variable.shape, variable.dtype.as_numpy_dtype, chunks=(rows, *variable.shape[1:])
    )
    for start in range(0, len(dataset), rows):
        block = variable.sparse_read(tf.range(start, min(start + rows, len(dataset)))).numpy()
        if block.view(np.uint8).any():  # Unwritten blocks read as zeros, so replay's empty part takes no disk.
            dataset[start : start + rows] = block


def _read(dataset: h5py.Dataset, variable: tf.Variable) -> None:
    if (rows := _block_rows(variable)) is None:
        variable.assign(dataset[()])
        return
    for start in range(0, len(dataset), rows):
        block = dataset[start : start + rows]
        variable.scatter_update(tf.IndexedSlices(block, tf.range(start, start + len(block))))
