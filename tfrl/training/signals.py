"""Ctrl-C and SIGTERM, held until a run can save and stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Stopped(KeyboardInterrupt):
    """A signal stopped the run, which saved a checkpoint first. `number` is the signal's."""

    def __init__(self, message: str, number: int) -> None:
        super().__init__(message)
        self.number = number


@contextlib.contextmanager
def signals_held() -> Iterator[list[int]]:
    """Yields a list that gains each signal that comes. A second Ctrl-C acts at once.

    A second SIGTERM does not, since schedulers often send one to a process and another to its group.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # Only the main thread gets signals.
        yield received
        return

    def hold(number: int, _: object) -> None:
        received.append(number)
        if number == signal.SIGINT:
            signal.signal(number, usual[signal.SIGINT])

    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in usual:
        signal.signal(number, hold)
    try:
        yield received
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
