"""Delimited text, as programs and spreadsheets save it."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa

from tfrl.logs.cells import LEADING_ZERO, matching

_SEPARATORS = ",;\t|"
_HEAD = 1000  # Lines that are searched for the header, and for ids that look like numbers.


def read_csv(path: Path, required: Sequence[str], as_text: Sequence[str], rows: int) -> Iterator[pd.DataFrame]:
    """The table below the first line that has the `required` columns, `rows` at a time."""
    try:
        with _open(path) as file:
            head = list(itertools.islice(file, _HEAD))
        line, separator, names = _header(head, required)
        sample = list(csv.reader(head[line + 1 :], delimiter=separator))
        ids = {place for row in sample for place, cell in enumerate(row) if re.fullmatch(LEADING_ZERO, cell.strip())}
        ids |= {names.index(name) for pattern in as_text for name in matching(pattern, names)}
        if separator == ";":
            _refuse_thousands(sample, names, {name for p in required for name in matching(p, names)}, ids)
        with _open(path) as file, warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            list(itertools.islice(file, line + 1))
            options = {"keep_default_na": False, "na_values": [""], "index_col": False, "low_memory": False}
            types = dict.fromkeys(ids, "str")
            for frame in pd.read_csv(
                file, sep=separator, names=range(len(names)), dtype=types, chunksize=rows, **options
            ):
                yield _without_empty_rows(frame).set_axis(names, axis=1)
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text: save it as "CSV UTF-8", plain or .gz, .bz2 or .zst') from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(f"the rows of {path} do not fit its header: {error}") from None


def _open(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig")  # By its name, it may be compressed.


def _header(lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line, the separator and the names. If no line has every column, the likeliest is left to be refused."""
    candidates = [
        (number, separator, [name.strip() for name in next(csv.reader([line], delimiter=separator), [])])
        for number, line in enumerate(lines[:50])
        for separator in _SEPARATORS
        if line.strip()
    ]
    if not candidates:
        raise ValueError("the file is empty")
    return max(candidates, key=lambda c: (sum(bool(matching(name, c[2])) for name in required), sum(map(bool, c[2]))))


def _refuse_thousands(sample: list[list[str]], names: list[str], used: set[str], ids: set[int]) -> None:
    """Where semicolons separate cells, 1.200 beside 950 is more likely twelve hundred."""
    for place, name in enumerate(names):
        cells = [row[place].strip() for row in sample if len(row) > place and row[place].strip()]
        dotted = [cell for cell in cells if "." in cell]
        grouped = all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+", cell) for cell in dotted)
        if name in used and place not in ids and 0 < len(dotted) < len(cells) and grouped:
            raise ValueError(f"column {name!r}: {dotted[0]} may have a thousands mark: save it without one")


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.dropna(how="all") if frame[0].hasnans else frame
