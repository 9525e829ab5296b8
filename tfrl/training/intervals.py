"""The steps at which a run logs a row and evaluates. They depend on the absolute step count alone."""

# After so many intervals, the gap doubles whenever the step count does, so a long run's files stay small.
_EVEN = 10_000


def next_due(steps: int, interval: int | None) -> float:
    """The first such step after `steps`. With no interval there is none."""
    if interval is None:
        return float("inf")
    gap = interval << (steps // (interval * _EVEN)).bit_length()
    return (steps // gap + 1) * gap
