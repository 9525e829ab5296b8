"""Delimited text, as programs and spreadsheets save it."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from tfrl.logs.cells import LEADING_ZERO, matching

_SEPARATORS = ",;\t|"
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+"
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

        def frames(**options: Any) -> Iterator[pd.DataFrame]:
            options |= {"keep_default_na": False, "na_values": [""], "index_col": False, "low_memory": False}
            with _open(path) as file, warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                list(itertools.islice(file, line + 1))
                yield from pd.read_csv(file, sep=separator, names=range(len(names)), chunksize=rows, **options)

        used = {names.index(name) for pattern in required for name in matching(pattern, names)} - ids
        if separator == ";" and (whole := [place for place in used if _may_be_whole(sample, place)]):
            _refuse_thousands((frame[whole] for frame in frames(dtype="str")), names)
        for frame in frames(dtype=dict.fromkeys(ids, "str")):
            yield _without_empty_rows(frame).set_axis(names, axis=1)
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text: save it as "CSV UTF-8", plain or .gz, .bz2 or .zst') from None
    except (pd.errors.ParserError, pd.errors.ParserWarning, csv.Error) as error:
        raise ValueError(f"the rows of {path} do not fit its header: {error}") from None
    except OSError as error:
        raise ValueError(f"it cannot be read: {error}") from None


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


def _may_be_whole(sample: list[list[str]], place: int) -> bool:
    return all(re.fullmatch(rf"[-+]?\d*|{_THOUSANDS}", row[place].strip()) for row in sample if len(row) > place)


def _refuse_thousands(frames: Iterator[pd.DataFrame], names: list[str]) -> None:
    """Where semicolons separate cells, 1.200 beside 950 is more likely twelve hundred, unless there is a 1.2 too."""
    grouped: dict[int, str] = {}
    plain, decimal = set(), set()
    for frame in frames:
        for place, column in frame.items():
            cells = column.dropna().str.strip()
            dotted = cells[cells.str.contains(".", regex=False)]
            if len(dotted) < len(cells):
                plain.add(place)
            if not dotted.str.fullmatch(_THOUSANDS).all():
                decimal.add(place)
            elif len(dotted):
                grouped.setdefault(place, dotted.iloc[0])
    for place in sorted((grouped.keys() & plain) - decimal):
        raise ValueError(f"column {names[place]!r}: {grouped[place]} may have a thousands mark: save it without one")


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.dropna(how="all") if frame[0].hasnans else frame
