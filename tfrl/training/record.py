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
    live_is_best: bool = False  # The run ended between evaluations, on a policy that beats the best one kept.
    rewarded: dict[str, str] = dataclasses.field(default_factory=dict)  # The daily bandit job's.
