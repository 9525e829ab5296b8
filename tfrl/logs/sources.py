"""Every kind of source, as stretches of rows under named columns."""

import importlib.util
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from tfrl.logs.cells import Cells, matching
from tfrl.logs.csv_files import read_csv

_ROWS = 1 << 17  # Read at a time, so that a file is never whole in memory as text or as float64.


def stretches(
    source: Any, required: Sequence[str], as_text: Sequence[str] = (), may_be_empty: bool = False
) -> Iterator[Cells]:
    """`source` is a path, a pandas frame, a dict of arrays, or a Minari data set."""
    start, cells = 0, None
    for table in _tables(source, required, as_text):
        if isinstance(table, pd.DataFrame):
            names = [str(name) for name in table.columns]
            for pattern in required:
                matching(pattern, names)  # It refuses a name that two columns have.
            table = {name: _plain_series(table.iloc[:, place]) for place, name in enumerate(names)}
        if (cells := Cells(table, start)).size:
            yield cells
            start += cells.size
    if not start:
        if not may_be_empty or cells is None:
            raise ValueError("it has no rows")
        cells.find(required)  # It may be an error message in place of a table.


def is_minari(source: Any) -> bool:
    return hasattr(source, "iterate_episodes") or (isinstance(source, str) and source.startswith("minari:"))


def minari_dataset(source: Any) -> Any:
    """The data set itself, or the local one called `minari:ID`."""
    if not isinstance(source, str):
        return source
    if not importlib.util.find_spec("minari"):
        raise ValueError(f"{source} needs Minari: pip install 'minari[hdf5]'")
    import minari

    return minari.load_dataset(source.removeprefix("minari:"))


def _tables(source: Any, required: Sequence[str], as_text: Sequence[str]) -> Iterator[Any]:
    if is_minari(source):
        yield from map(_episode, minari_dataset(source).iterate_episodes())
    elif isinstance(source, pd.DataFrame):
        yield from (source.iloc[start : start + _ROWS] for start in range(0, len(source) or 1, _ROWS))
    elif isinstance(source, Mapping):
        yield from _arrays(source, required)
    elif not isinstance(source, str | Path):
        raise ValueError(f"expected a path, a pandas frame, a dict of arrays or a Minari data set; got {source!r}")
    elif (path := Path(source).expanduser()).is_dir():
        raise ValueError("it is a folder: give one file. `pandas.read_parquet` joins a folder of Parquet parts")
    elif not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    elif path.suffix.lower() == ".npz":
        if not zipfile.is_zipfile(path):
            raise ValueError("it is damaged, or is not what `numpy.savez` writes")
        try:
            with np.load(path, allow_pickle=False) as arrays:
                yield from _arrays(arrays, required)
        except (zipfile.BadZipFile, EOFError) as error:
            raise ValueError(f"it is damaged: {error}") from None
    elif path.suffix.lower() in (".parquet", ".pq"):
        options = {"ignore_metadata": True, "integer_object_nulls": True}  # As floats, long ids would merge.
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
            batches = file.iter_batches(_ROWS) if file.metadata.num_rows else [file.schema_arrow.empty_table()]
            yield from (batch.to_pandas(**options) for batch in batches)
        pa.default_memory_pool().release_unused()
    else:
        yield from read_csv(path, required, as_text, _ROWS)


def _arrays(arrays: Mapping[str, Any], required: Sequence[str]) -> Iterator[dict[str, np.ndarray]]:
    names = Cells(dict.fromkeys(arrays, ()) or {"none": ()}, 0).find(required)
    columns = {name: np.atleast_1d(arrays[name]) for name in names}
    if len(set((sizes := {name: len(column) for name, column in columns.items()}).values())) > 1:
        raise ValueError(f"the arrays must have one length; got {sizes}")
    for start in range(0, max(sizes.values()), _ROWS):
        yield {name: column[start : start + _ROWS] for name, column in columns.items()}


def _episode(episode: Any) -> dict[str, np.ndarray]:
    """Minari keeps the final observation. It gets a row of its own, marked `final`."""
    if not isinstance(episode.observations, np.ndarray) or not isinstance(episode.actions, np.ndarray):
        raise ValueError("a Minari data set's observations and actions must each be one array")
    steps = {"action": episode.actions, "reward": episode.rewards, "terminal": episode.terminations}
    padded = {name: np.concatenate([column, column[-1:]]) for name, column in steps.items()}
    order = np.arange(len(episode.rewards) + 1)
    return padded | {"observation": episode.observations, "episode_start": order == 0, "final": order == order[-1]}


def _plain_series(column: pd.Series) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biufO" else column
