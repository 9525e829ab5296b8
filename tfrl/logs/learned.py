"""Remembers which rows a run has learned from, so that it is not judged on them."""

from pathlib import Path

import numpy as np

from tfrl.files import written_whole

_MIX = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(*parts: np.ndarray) -> np.ndarray:
    """uint64 [rows], from arrays [rows, ...] whose values count as float32."""
    hashes = np.zeros(len(parts[0]), np.uint64)
    for number, part in enumerate(parts):
        flat = part.reshape(len(part), -1)
        keys, rows = np.random.PCG64(number).random_raw(flat.shape[1]) | np.uint64(1), 1 + 2**18 // (flat.shape[1] + 1)
        for start in range(0, len(flat), rows):
            bits = (flat[start : start + rows] + np.float32(0)).astype(np.float32, copy=False).view(np.uint32)
            hashes[start : start + rows] += bits @ keys
    return hashes


def remember(folder: Path, name: str, hashes: np.ndarray, ids: np.ndarray | None = None) -> None:
    """Rows that mostly differ are known again by their values, wherever they stand.

    Rows that often repeat, such as a few categories and a click, would match new ones by chance. Those are known only
    by their `ids`, or in the same places of the same log.
    """
    sample = hashes[:: 1 + len(hashes) // 1_000_000]
    distinct = len(np.unique(sample)) >= 0.99 * len(sample)
    kinds = {"values": hashes} if distinct else {"start": np.array([len(hashes), _digest(hashes)], np.uint64)}
    folder.mkdir(exist_ok=True)
    with written_whole(folder / f"{name}.npz") as file:
        np.savez(file, **kinds | ({} if ids is None else {"ids": ids}))


def recognise(folder: Path, hashes: np.ndarray, ids: np.ndarray | None) -> np.ndarray:
    """bool [rows]: those that were learned from."""
    import pandas as pd

    known = np.zeros(len(hashes), bool)
    for path in folder.glob("*.npz"):
        with np.load(path) as stored:
            for kind, ours in (("values", hashes), ("ids", ids)):
                if kind in stored and ours is not None:
                    known |= pd.Index(ours).isin(stored[kind])
            if "start" in stored and _digest(hashes[: stored["start"][0]]) == stored["start"][1]:
                known[: stored["start"][0]] = True
    return known


def digest(hashes: np.ndarray) -> str:
    return f"{_digest(hashes):016x}"


def _digest(hashes: np.ndarray) -> np.uint64:
    """It depends on the rows' order."""
    places = np.arange(1, 2 * len(hashes), 2, dtype=np.uint64)
    return np.dot(hashes ^ (hashes >> np.uint64(29)), np.multiply(places, _MIX, out=places))
