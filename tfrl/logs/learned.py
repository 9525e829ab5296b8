"""Remembers which rows a run has learned from, so that it is not judged on them."""

from pathlib import Path

import numpy as np

from tfrl.files import read_arrays, written_whole
from tfrl.logs.reading import mapped

_MIX = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 2**18


def row_hashes(observation: np.ndarray, *outcome: np.ndarray) -> np.ndarray:
    """uint64 [2, rows]: of each observation, and of each whole row. Values of arrays [rows, ...] count as float32."""
    hashes = mapped((2, len(observation)), np.uint64)
    for number, part in enumerate((observation, *outcome)):
        flat = part.reshape(len(part), -1)
        keys, rows = np.random.PCG64(number).random_raw(flat.shape[1]) | np.uint64(1), 1 + _BLOCK // (flat.shape[1] + 1)
        for start in range(0, len(flat), rows):
            bits = (flat[start : start + rows] + np.float32(0)).astype(np.float32, copy=False).view(np.uint32)
            hashes[min(number, 1) :, start : start + rows] += bits @ keys
    return hashes


def remember(folder: Path, name: str, hashes: np.ndarray, ids: np.ndarray | None = None) -> None:
    """Rows are known again by `ids`, or else at the start of a log; and if they mostly differ, by their values."""
    sample = hashes[1, :: 1 + hashes.shape[1] // 1_000_000]
    kinds = {"start": np.array([hashes.shape[1], _digest(hashes[1])], np.uint64)} if ids is None else {"ids": ids}
    if len(np.unique(sample)) >= 0.99 * len(sample):
        kinds["values"] = hashes
    with written_whole(folder / f"{name}.npz") as file:
        np.savez(file, allow_pickle=False, **kinds)


def recognise(folder: Path, hashes: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
    """bool [rows]: those that were learned from.

    Where the same users come back, a new row can equal an old one by chance, and likelier outcomes do so more often.
    Leaving those out would bias an estimate. So values count only if known observations have their known outcomes.
    """
    import pandas as pd

    known, values = np.zeros(hashes.shape[1], bool), [np.zeros((2, 0), np.uint64)]
    known_ids = []
    for path in folder.glob("*.npz"):
        stored = read_arrays(path)
        if "ids" in stored and ids is not None:
            known_ids.append(stored["ids"])
        elif "start" in stored and _digest(hashes[1, : stored["start"][0]]) == stored["start"][1]:
            known[: stored["start"][0]] = True
        elif "values" in stored:
            values.append(stored["values"])
    if known_ids:
        known |= pd.Index(ids).isin(np.concatenate(known_ids))
    seen, same = (pd.Index(new).isin(old) & ~known for new, old in zip(hashes, np.hstack(values), strict=True))
    return known | seen if same.sum() >= 0.99 * seen.sum() else known


def digest(hashes: np.ndarray) -> str:
    return f"{_digest(hashes[1]):016x}"


def _digest(hashes: np.ndarray) -> np.uint64:
    """It depends on the rows' order."""
    total = np.zeros(1, np.uint64)
    for start in range(0, len(hashes), _BLOCK):
        block = hashes[start : start + _BLOCK]
        places = 2 * np.arange(start, start + len(block), dtype=np.uint64) + np.uint64(1)
        total += np.dot(block ^ (block >> np.uint64(29)), places * _MIX)
    return total[0]
