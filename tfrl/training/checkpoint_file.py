"""One checkpoint: an HDF5 file with a dataset for every variable, a JSON record, and a checksum in front.

Variables are copied a block at a time, so a large replay is never in memory twice. `tf.train.Checkpoint` would
restore each variable through a whole second tensor.
"""

import contextlib
import functools
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import h5py
import keras
import numpy as np
import tensorflow as tf

from tfrl.environments import Environment
from tfrl.files import MARK, refuse_newer, written_whole
from tfrl.state import named_variables, refresh_constants

FORMAT_VERSION = 1
_HEADER_BYTES = 512  # HDF5's smallest user block, which its readers pass over.
_BLOCK_BYTES = 4 << 20
Variables = dict[str, tf.Variable]


def save_state(part: Any, path: str | Path) -> None:
    """Writes all the state of an agent, another part, or a dict of parts, to one file. It may replace such a file."""
    if (path := Path(path).expanduser()).exists() and not read_header(path):
        raise FileExistsError(f"{path} exists, and is not a checkpoint: choose another name, or delete it")
    for place, each in keras.tree.flatten_with_path(part):
        if place and each is not None and not named_variables(each):
            where = "/".join(map(str, place))
            raise ValueError(f"the {type(each).__name__} at {where} holds no variables that could be saved")
    if not (variables := named_variables(part)):
        raise ValueError(f"the {type(part).__name__} holds no variables that could be saved")
    write(path, variables, {})


def restore_state(part: Any, path: str | Path) -> None:
    """Loads what `save_state` wrote into a part that was made with the same arguments."""
    restore(Path(path).expanduser(), named_variables(part))
    refresh_constants(part)
    for each in tf.nest.flatten(part):
        if isinstance(each, Environment):
            each.resume()


def write(path: Path, variables: Variables, record: dict[str, Any]) -> None:
    with _sealed(path) as stream, h5py.File(stream, "w", userblock_size=_HEADER_BYTES) as file:
        file["record"] = json.dumps(record)
        for name, variable in variables.items():
            _write_variable(file, f"variables/{name}", variable)


def write_revised(path: Path, original: Path, part: str, variables: Variables, record: dict[str, Any]) -> None:
    """A copy of `original`, but for one part's variables and the record."""
    with _sealed(path) as stream:
        stream.write(original.read_bytes())
        with h5py.File(stream, "r+") as file:
            del file["record"]
            file["record"] = json.dumps(record)
            for name, variable in variables.items():
                file[f"variables/{part}/{name}"][()] = variable.numpy()


def read_header(path: Path) -> dict[str, Any]:
    """It is empty if the file has none. One from a later tfrl is refused."""
    with path.open("rb") as stream:
        try:
            header = json.loads(stream.read(_HEADER_BYTES))
            ours, version = header["about"] == MARK, int(header["format_version"])
        except ValueError, TypeError, KeyError:
            return {}
    refuse_newer(path, version, FORMAT_VERSION)
    return header if ours else {}


def is_intact(path: Path) -> bool:
    status = path.stat()
    return _matches_checksum(path, (status.st_ino, status.st_size, status.st_ctime_ns))


def read_record(path: Path) -> dict[str, Any]:
    with _open(path) as file:
        return json.loads(file["record"][()])


def restore(path: Path, variables: Variables, part: str = "", without: Sequence[str] = ()) -> None:
    """Loads every variable, or those of one part, but for those at or under the paths in `without`.

    If the file holds other variables than these, it changes none.
    """

    def wanted(name: str) -> bool:
        return not any(f"{name}/".startswith(f"{left}/") for left in without)

    variables = {name: variable for name, variable in variables.items() if wanted(name)}
    with _open(path) as file:
        names: list[str] = []
        group = file[f"variables/{part}"]
        group.visit(names.append)
        stored = {name: item for name in filter(wanted, names) if isinstance(item := group[name], h5py.Dataset)}
        for name in sorted(stored.keys() | variables.keys()):
            there, here = (tuple(side[name].shape) if name in side else "absent" for side in (stored, variables))
            if there != here:
                raise ValueError(
                    f"{path} was saved with other parts or settings: {name} is {there} there and {here} here"
                )
        for name, variable in variables.items():
            _read_variable(stored[name], variable)


@contextlib.contextmanager
def _sealed(path: Path) -> Iterator[IO[bytes]]:
    with written_whole(path) as stream:
        yield stream
        header = {"about": MARK, "format_version": FORMAT_VERSION, "sha256": _checksum(stream)}
        stream.seek(0)
        stream.write(json.dumps(header).ljust(_HEADER_BYTES).encode())


def _checksum(stream: Any) -> str:
    stream.seek(_HEADER_BYTES)
    return hashlib.file_digest(stream, "sha256").hexdigest()


@functools.lru_cache
def _matches_checksum(path: Path, version_on_disk: object) -> bool:
    with path.open("rb") as stream:
        return read_header(path).get("sha256") == _checksum(stream)


def _open(path: Path) -> h5py.File:
    if not is_intact(path):
        raise OSError(f"{path} is damaged, or is not a checkpoint")
    return h5py.File(path)


def _block_rows(variable: tf.Variable) -> int | None:
    """The rows in one block, or None if the whole variable fits in one."""
    if math.prod(variable.shape) * variable.dtype.size <= _BLOCK_BYTES:
        return None
    return max(1, _BLOCK_BYTES // (math.prod(variable.shape[1:]) * variable.dtype.size))


def _write_variable(file: h5py.File, name: str, variable: tf.Variable) -> None:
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


def _read_variable(dataset: h5py.Dataset, variable: tf.Variable) -> None:
    if (rows := _block_rows(variable)) is None:
        variable.assign(dataset[()])
        return
    for start in range(0, len(dataset), rows):
        block = dataset[start : start + rows]
        variable.scatter_update(tf.IndexedSlices(block, tf.range(start, start + len(block))))
