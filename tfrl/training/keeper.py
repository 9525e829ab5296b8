"""Keeps a run's variables and its folder's checkpoints in agreement."""

from pathlib import Path

import tensorflow as tf

from tfrl.faults import check_finite
from tfrl.state import layers_in, named_variables, refresh_constants
from tfrl.training import checkpoint_file, checkpoints, starting
from tfrl.training.best import BestPolicy
from tfrl.training.loop import TrainingLoop
from tfrl.training.record import Record
from tfrl.training.run_folder import RunFolder


class Keeper:
    """Loads and saves only when the two differ.

    Attributes:
        record: What is saved besides the variables.
        needs_tracing: Set when what was loaded has changed a constant of the traced loop. Whoever traces clears it.
    """

    def __init__(self, loop: TrainingLoop, best: BestPolicy | None, folder: RunFolder, seed: int) -> None:
        self._loop, self._best, self.folder, self._seed = loop, best, folder, seed
        self.record, self.needs_tracing = Record(seed, replicas=loop.replica.count), True
        self._loaded: Path | None = None  # The checkpoint that the variables and the record agree with.

    @property
    def variables(self) -> dict[str, tf.Variable]:
        return named_variables({**vars(self._loop), "best": self._best})

    def begin(self, mode: str, start_from: str | Path | None) -> None:
        """Goes on from the checkpoint that all replicas have, or else saves a first one."""
        replica = self._loop.replica
        if self.restore() and self.record.replicas != replica.count:
            raise ValueError(
                f"{self.folder.root} holds a run with {self.record.replicas} replicas, not {replica.count}"
            )
        checkpoints.in_step(self.folder.checkpoints, replica)
        resumed = self.restore()
        self.record.mode = mode
        if not resumed:
            if start_from is not None:
                starting.take_agent(self._loop.agent, start_from)
                self.needs_tracing |= refresh_constants(self._loop.agent)
            weights = (weight for layer in layers_in(self._loop.agent) for weight in layer.trainable_weights)
            replica.copy_first(list({id(x): x.value for x in weights}.values()))  # Users' may have no seed.
            self.note_change()
            self.save()

    def note_change(self) -> None:
        self._loaded = None

    def save(self) -> None:
        if self._loaded is None:
            with self._loop.naming_the_step():  # XLA's ReLU can swallow a NaN weight, so no check need have seen it.
                check_finite(self._loop.agent.variables, "agent")
            steps = int(self._loop.steps.result())
            self._loaded = checkpoints.save(self.folder.checkpoints, steps, self.variables, vars(self.record))

    def restore(self) -> bool:
        """Whether there is a checkpoint."""
        if (path := self._latest()) and path != self._loaded:
            self._load(path, {"": self.variables})
            self._loop.environment.resume()
            self._loaded = path
        return path is not None

    def restore_policies(self) -> None:
        """The other parts are left out: with replicas, their sizes are each one's share."""
        if (path := self._latest()) and path != self._loaded:
            parts = {"agent": self._loop.agent, "best": self._best}
            self._load(path, {name: part.variables for name, part in parts.items() if part})

    def _load(self, path: Path, parts: dict[str, dict[str, tf.Variable]]) -> None:
        self.note_change()
        for name, variables in parts.items():
            checkpoint_file.restore(path, variables, name)
        self.needs_tracing |= refresh_constants(self._loop.agent)
        self.record = Record(**checkpoint_file.read_record(path))

    def _latest(self) -> Path | None:
        """The folder's checkpoint, once it is known to be this run's."""
        folder = self.folder
        if (path := checkpoints.latest(folder.checkpoints)) and path != self._loaded:
            if (seed := checkpoint_file.read_record(path)["seed"]) != self._seed:
                raise ValueError(f"{folder.root} holds a run with seed {seed}, not {self._seed}")
            schema, has_begun = self._loop.environment.schema, checkpoints.number(path) or folder.schema.exists()
            if schema and has_begun and folder.read_schema().digest != schema.digest:
                raise ValueError(f"{folder.root} holds a run on other rows than this log's: use another root_dir")
        return path
