"""What a person at the terminal sees while a run goes on."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SCORES = {"train_return": "return", "regret_per_decision": "regret", "reward_per_decision": "reward", "loss": "loss"}


@contextlib.contextmanager
def progress_bar(done: int, total: int, shown: bool) -> Iterator[Callable[[int, float, dict[str, Any]], None]]:
    """Yields a function that takes the steps done, the steps a second, and the run's latest figures."""
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}"), TimeRemainingColumn(), "left"
    with Progress(*columns, console=Console(stderr=True), disable=not shown, refresh_per_second=4) as bar:
        task = bar.add_task("compiling", completed=done, total=total)

        def show(steps: int, speed: float, figures: dict[str, Any]) -> None:
            scores = (
                f"{label} {figures[name]:.4g}" for name, label in _SCORES.items() if figures.get(name) is not None
            )
            score = next(scores, "no return yet")
            bar.update(task, completed=steps, description=f"{speed:,.0f} steps/s, {score},")

        yield show
