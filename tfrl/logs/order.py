"""Puts a log's rows in order."""

from typing import Any

import numpy as np
import pandas as pd


def row_order(readings: np.ndarray | None, name: str, episode: np.ndarray | None, joins_steps: bool) -> Any:
    """The stable order by episode and time, or None. `readings` are the times, read month first and day first.

    Where the order `joins_steps` into episodes, rows of one time that lay apart would be joined by chance.
    """
    order: Any = None if readings is None else _by_time(readings, name)
    if episode is not None:  # Episodes stand in the order in which they began.
        order = np.arange(len(episode)) if order is None else order
        order = order[np.argsort(pd.factorize(episode[order])[0], kind="stable")]
    if joins_steps and readings is not None:
        tied = (np.diff(readings[order], axis=0) == 0).any(axis=1)
        if episode is None and (tied & (np.diff(order) != 1)).any():
            raise ValueError(f"sorting by {name!r} would mix episodes, as times recur: name `episode`, or no `time`")
        if episode is not None:
            place = np.argsort(np.argsort(episode, kind="stable"))[order]  # With each episode's rows side by side.
            if (tied & (np.diff(place) != 1) & (np.diff(episode[order]) == 0)).any():
                raise ValueError(f"times in {name!r} recur within an episode: rows are there twice, or ids are reused")
    return order


def _by_time(readings: np.ndarray, name: str) -> np.ndarray:
    orders = [np.argsort(times, kind="stable") for times in readings.T if not np.isnan(times).any()]
    if not orders or not np.array_equal(orders[0], orders[-1]):
        raise ValueError(f"in column {name!r} it is not clear whether day or month comes first: write 2024-01-31")
    return orders[0]
