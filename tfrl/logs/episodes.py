"""Where a log's episodes begin and end, and why they end."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tfrl.trajectories import StepType

_FEW_EPISODES = 10


class Steps(NamedTuple):
    """Each row's part of a `Trajectory`, as int8."""

    step_type: np.ndarray
    next_step_type: np.ndarray
    discount: np.ndarray


def steps_of(size: int, marks: Mapping[str, np.ndarray], time_limit: int | str | None) -> Steps:
    """`marks` has any of `episode`, `episode_start`, `terminal`, `timeout` and `final`. With none, a row is an episode.

    A truncated episode's last row is followed by a FIRST, so learners know that its next observation was never seen.
    """
    never = np.zeros(size, bool)
    terminal, timeout, final = (marks.get(name, never) for name in ("terminal", "timeout", "final"))
    ends = final.copy() if "final" in marks else terminal | timeout | (not marks)
    if "episode" in marks:
        ends[:-1] |= marks["episode"][1:] != marks["episode"][:-1]
    ends[:-1] |= marks.get("episode_start", never)[1:]
    cut_off, ends[-1] = not ends[-1], True
    starts = np.roll(ends, 1)
    if "episode" in marks:
        _refuse_strays(marks["episode"], starts, ends)

    if "timeout" in marks and "terminal" not in marks:
        terminal = ends & ~timeout
        terminal[-1] &= not cut_off or "episode" in marks or "episode_start" in marks
    elif "terminal" not in marks:
        terminal = _ended_early(starts, ends, time_limit) if marks else ends
    elif isinstance(time_limit, int) and "timeout" not in marks:  # Many logs have one `done` for both reasons.
        terminal = terminal & np.roll(_ended_early(starts, ends, time_limit + ("final" in marks)), -("final" in marks))
    elif terminal[timeout].all():  # The same `done`, beside a flag for one of its reasons.
        terminal = terminal & ~timeout
    step_type = np.where(
        final, np.int8(StepType.LAST), np.where(starts, np.int8(StepType.FIRST), np.int8(StepType.MID))
    )
    last = np.roll(final, -1) if "final" in marks else ends
    next_type = np.where(last, np.int8(StepType.LAST), np.where(final, np.int8(StepType.FIRST), np.int8(StepType.MID)))
    return Steps(step_type, next_type, (~terminal | final).astype(np.int8))


def _refuse_strays(episode: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> None:
    """An id may hold many episodes. But if most hold two, and one is a single row, that row is out of place."""
    pieces, single = np.bincount(episode[starts]), np.bincount(episode[starts], ends[starts])
    if ((pieces == 2) & (single == 1)).sum() > max(len(pieces) / 2, _FEW_EPISODES):
        raise ValueError(
            "most episodes end on their first row, or have one more row after their end: "
            "name a `time` column if the newest rows come first, or leave out the rows of final observations"
        )


def _ended_early(starts: np.ndarray, ends: np.ndarray, time_limit: int | str | None) -> np.ndarray:
    if time_limit is None:
        raise ValueError(
            "it does not say why its episodes end: name a `terminal` or `timeout` column, "
            "or give `time_limit` as a number of steps, or as 'none'"
        )
    if isinstance(time_limit, str):
        return ends
    lengths, early = np.flatnonzero(ends) - np.flatnonzero(starts) + 1, ends.copy()
    if lengths.max() > time_limit:
        raise ValueError(f"an episode has {lengths.max()} steps, which is above the time_limit of {time_limit}")
    early[ends] = lengths < time_limit
    return early
