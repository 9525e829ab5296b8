"""What a checkpoint holds besides variables."""

import dataclasses

from tfrl.training.curve import Row


@dataclasses.dataclass
class Record:
    seed: int
    mode: str = ""
    seconds: float = 0.0
    replicas: int = 1
    rows: list[Row] = dataclasses.field(default_factory=list)
    rewarded: dict[str, str] = dataclasses.field(default_factory=dict)  # The daily bandit job's.
