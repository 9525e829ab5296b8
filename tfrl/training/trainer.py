"""Runs the training loop a chunk at a time, and logs, evaluates and saves between chunks."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import shutil
import sys
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl.agents import Agent
from tfrl.environments import Environment
from tfrl.execution import Compiler
from tfrl.faults import Fault, check_counts, check_finite, check_sizes, python_errors
from tfrl.files import write_text
from tfrl.logs import Log, learned
from tfrl.metrics import Metric
from tfrl.state import named_variables
from tfrl.training import checkpoint_file, checkpoints
from tfrl.training.curve import draw_curve
from tfrl.training.evaluator import Evaluator
from tfrl.training.feeds import Feed
from tfrl.training.intervals import next_due
from tfrl.training.log_feed import default_feed
from tfrl.training.loop import TrainingLoop
from tfrl.training.progress import progress_bar
from tfrl.training.run_folder import MetricsLog, Row, RunFolder
from tfrl.training.signals import Stopped, signals_held

_CHUNK_SECONDS = 0.5  # How long Python may sleep: the progress bar and Ctrl-C wait for it.


@dataclasses.dataclass
class Record:
    """What a checkpoint holds besides variables."""

    seed: int
    mode: str = ""
    seconds: float = 0.0
    replicas: int = 1
    rows: list[Row] = dataclasses.field(default_factory=list)
    rewarded: dict[str, str] = dataclasses.field(default_factory=dict)  # The daily bandit job's.


class Trainer:
    """Trains an agent in an environment, and keeps the run in `root_dir`. Steps are summed over the batch.

    Args:
        environment: Where experience comes from. With a `Log`, a step is an update.
        agent: What learns.
        root_dir: The run folder. If it holds a checkpoint, the run goes on from there.
        feed: When to update, and on what. The default suits the environment and the agent.
        metrics: Observers to log, besides the returns, or a bandit's regret.
        log_interval: Steps between rows of `metrics.csv`.
        eval_interval: Steps between evaluations of the live policy, or None for none.
        eval_episodes: Episodes in each of those.
        final_episodes: Episodes of the exported policy that give the run's score.
        eval_environment: Where both are played. The default is a clone of `environment`.
        keep_best: Whether to export the best policy evaluated, in place of the latest.
        start_from: Another run's folder, whose agent this run begins with.
        checkpoint_seconds: Time between checkpoints. One is also saved at the end, and on Ctrl-C or SIGTERM.
        mode: "xla", "graph" or "eager", to overrule the choice of how the loop runs.
        progress: Whether to print the mode and a progress bar.
        seed: Fixes the default feed's sampling and the evaluation episodes.
    """

    def __init__(
        self,
        environment: Environment,
        agent: Agent,
        root_dir: str | Path,
        *,
        feed: Feed | None = None,
        metrics: Sequence[Metric] = (),
        log_interval: int = 1000,
        eval_interval: int | None = 5000,
        eval_episodes: int = 20,
        final_episodes: int = 100,
        eval_environment: Environment | None = None,
        keep_best: bool = False,
        start_from: str | Path | None = None,
        checkpoint_seconds: float = 300,
        mode: str | None = None,
        progress: bool = True,
        seed: int = 0,
    ) -> None:
        check_counts(1, log_interval=log_interval, eval_episodes=eval_episodes, final_episodes=final_episodes)
        if eval_interval is not None or keep_best:
            check_counts(1, eval_interval=eval_interval)
        check_sizes(checkpoint_seconds=checkpoint_seconds, zero_allowed=True)
        for part in (*metrics, eval_environment):
            if isinstance(part, type):
                raise ValueError(f"Trainer needs an object, not the class: write {part.__name__}() with parentheses")
        self._evaluator = Evaluator(environment, agent, eval_environment, eval_episodes, keep_best, seed)
        self.loop = TrainingLoop(
            environment, agent, feed or default_feed(environment, agent)(environment, agent, seed=seed), metrics
        )
        self._replica = replica = self.loop.replica
        self.folder = RunFolder(root_dir if replica.is_chief else Path(root_dir, "replicas", str(replica.index)))
        self._log_interval, self._final_episodes = log_interval, final_episodes
        self._eval_interval = eval_interval if self._evaluator.environment else None
        self._checkpoint_seconds, self._mode, self._seed = checkpoint_seconds, mode, seed
        self._record, self._start_from = Record(seed, replicas=replica.count), start_from
        self._progress = progress and replica.is_chief
        self._loaded: Path | None = None  # The checkpoint that the variables agree with.
        self._chunk: Callable[[tf.Tensor], Any] | None = None

    @property
    def steps(self) -> int:
        return int(self.loop.steps.result())

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """All the state that a checkpoint holds, by name."""
        return named_variables({**vars(self.loop), "best": self._evaluator.best})

    def run(self, steps: int, config: str | None = None) -> dict[str, Any]:
        """Trains until the run has taken `steps` in all, then exports the policy and scores the export.

        `config` is text to keep as `config.gin`. Returns what `summary.json` holds.
        """
        *_, summary = self.running(steps, config)
        return summary

    def running(self, steps: int, config: str | None = None) -> Generator[dict[str, Any], bool | None, None]:
        """`run`, which pauses to yield each logged row, and last the summary. Sending it True ends it early."""
        check_counts(0, steps=steps)
        self._compile()
        with self.folder.claimed():
            self._begin()
            self._note_log()
            if config is not None:
                write_text(self.folder.config, config)
            if self._progress:
                start = f"Resuming at step {self.steps:,}" if self.steps else "Starting"
                where = self._device() + (f", the first of {n} replicas," if (n := self._replica.count) > 1 else "")
                print(f"{start} on {where} in mode {self._compiler.mode}: {self._compiler.reason}.", file=sys.stderr)
            yield from self._train(min(steps, self.loop.feed.last_step))
            if self._replica.is_chief:
                self.export()
            summary = self._summarise()
            self.folder.write_summary(summary)
            self._replica.poll(0)  # A worker that left early would look dead to the others.
        yield summary

    def restore(self) -> bool:
        """Loads the latest checkpoint, if there is one, and says whether there was."""
        path = checkpoints.latest(self.folder.checkpoints)
        if path is not None and path != self._loaded:
            record = Record(**checkpoint_file.read_record(path))
            if record.seed != self._seed:
                raise ValueError(f"{self.folder.root} holds a run with seed {record.seed}, not {self._seed}")
            schema = self.loop.environment.schema
            if schema and self.folder.schema.exists() and self.folder.read_schema().digest != schema.digest:
                raise ValueError(f"{self.folder.root} holds a run on other rows than this log's: use another root_dir")
            checkpoint_file.restore(path, self.variables)
            self.loop.environment.resume()
            self._record, self._loaded = record, path
        return path is not None

    def export(self, path: str | Path | None = None) -> None:
        """Writes the latest checkpoint's policy, by default to `policy/`. A path that ends in `.tflite` gets LiteRT."""
        self.restore()
        self._evaluator.export(path or self.folder.policy)

    def _begin(self) -> None:
        if self.restore() and self._record.replicas != self._replica.count:
            raise ValueError(
                f"{self.folder.root} holds a run with {self._record.replicas} replicas, not {self._replica.count}"
            )
        checkpoints.in_step(self.folder.checkpoints, self._replica)
        resumed = self.restore()
        self._record.mode = self._compiler.mode
        if not resumed:
            if self._start_from is not None:
                if (path := checkpoints.latest(RunFolder(self._start_from).checkpoints)) is None:
                    raise FileNotFoundError(f"there is no run in {self._start_from} to start from")
                checkpoint_file.restore(path, self.loop.agent.variables, "agent")
            self._save()

    def _note_log(self) -> None:
        source = self.loop.environment
        if source.schema and not self.folder.schema.exists():
            if self._start_from is not None and (earlier := RunFolder(self._start_from).learned).exists():
                shutil.copytree(earlier, self.folder.learned, dirs_exist_ok=True)
            if isinstance(source, Log):
                learned.remember(self.folder.learned, source.schema.digest, source.hashes(source.learned_rows))
            self.folder.write_schema(source.schema)

    def _compile(self) -> None:
        if self._chunk is None:
            path = checkpoints.latest(self.folder.checkpoints)
            self._compiler = Compiler(self._mode, kept=checkpoint_file.read_record(path)["mode"] if path else None)
            if self._eval_interval and self._replica.is_chief:
                self._evaluator.compile(self._mode)
            self._chunk = self.loop.compile(self._compiler)
            self._record.mode = self._compiler.mode

    def _train(self, total: int) -> Generator[Row, bool | None, None]:
        rows, done, length, warmup = self._record.rows, self.steps, 1, self.loop.feed.warmup_steps
        columns = [*self.loop.figures(), *(["eval_return"] if self._evaluator.environment else [])]
        with (
            self.folder.logging(columns, rows) as log,
            progress_bar(done, total, self._progress) as show,
            signals_held() as signals,
        ):
            self._log(log, self.loop.figures(), signals)  # A signal may have cut this step's evaluation short.
            saved_at = clock = time.perf_counter()
            halted = False
            while done < total and not halted:
                stop = min(total, done + length, *self._next_row(), warmup if done < warmup else total)
                before, done = done, self._advance(int(stop))
                speed = (done - before) / (time.perf_counter() - clock)
                # Steps are much slower once updates begin, so the warm-up's pace is no guide to a chunk's length.
                length = 1 if before < warmup <= done else max(1, int(speed * _CHUNK_SECONDS))
                logged = self._log(log, row := self.loop.figures(), signals, steps_per_second=speed)
                show(done, speed, row)
                self._record.seconds += time.perf_counter() - clock
                ended = logged and (yield row)
                due = time.perf_counter() - saved_at >= self._checkpoint_seconds
                lengths, dues, ends, stops = self._replica.poll(length, due, bool(ended), max(signals, default=0))
                length, halted = int(min(lengths)), any(ends + stops)
                signals += [int(number) for number in stops if number]
                if any(dues):
                    self._save()
                    saved_at = time.perf_counter()
                clock = time.perf_counter()
            if self._loaded is None:
                self._save()
            # A last row between two intervals stays out of the record, as a longer run would not have it.
            last = [] if rows and rows[-1]["steps"] == done else [self.loop.figures()]
            for row in last:
                log.write(row)
            self._draw(rows + last)
        if signals:
            raise Stopped(f"Stopped and saved at step {done:,}. Run it again to go on.", signals[0])

    def _draw(self, rows: list[Row]) -> None:
        logs = {"true": self.loop.environment.changes, "detected": self.loop.agent.changes}
        changes = [{"kind": kind, **change} for kind, log in logs.items() if log for change in log.read()]
        if any(logs.values()):
            self.folder.write_changes(changes)
        draw_curve(self.folder.curve, rows, changes)

    def _advance(self, stop: int) -> int:
        assert self._chunk is not None
        self._loaded = None
        with self._naming_the_step():
            self._chunk(tf.constant(stop, tf.int64))
            self.loop.faults.raise_first()
        return self.steps

    def _next_row(self) -> tuple[float, float]:
        """The steps at which a plain row, and an evaluation, are next due."""
        logged = self._record.rows[-1]["steps"] if self._record.rows else 0
        return next_due(logged, self._log_interval), next_due(logged, self._eval_interval)

    def _log(self, log: MetricsLog, row: Row, signals: list[int], **wall_clock: float) -> bool:
        """Writes the row if one is due, and says whether it did. A signal leaves an evaluation for the next start."""

        def check_in() -> None:
            if signals:
                raise Stopped("", signals[0])

        plain, evaluation = self._next_row()
        if row["steps"] < min(plain, evaluation):
            return False
        if row["steps"] >= evaluation and self._replica.is_chief:
            try:
                with self._naming_the_step():
                    row["eval_return"] = self._evaluator.evaluate(row["steps"], check_in)
            except Stopped:
                return False
        self.loop.forget_losses()
        self._record.rows.append(row)
        self._loaded = None
        log.write(row, **wall_clock)
        return True

    def _save(self) -> None:
        with self._naming_the_step():  # XLA's ReLU can swallow a NaN weight, so no other check need have seen it.
            check_finite(self.loop.agent.variables, "agent")
        self._loaded = checkpoints.save(self.folder.checkpoints, self.steps, self.variables, vars(self._record))

    def _summarise(self) -> dict[str, Any]:
        score = self._evaluator.score_export(self.folder.policy, self._final_episodes) if self._replica.is_chief else {}
        score = score or {name: value for name, value in self.loop.figures().items() if name in self.loop.metrics}
        versions = {name: importlib.metadata.version(name) for name in ("tfrl", "keras", "gymnasium", "numpy")}
        versions |= {"tensorflow": tf.__version__, "python": platform.python_version()}
        return {
            "steps": self.steps,
            "updates": int(self.loop.agent.train_step_counter),
            "seconds": round(self._record.seconds, 3),
            "mode": self._record.mode,
            "device": self._device(),
            "replicas": self._replica.count,
            "seed": self._seed,
            **score,
            **({"rows": source.learned_rows} if isinstance(source := self.loop.environment, Log) else {}),
            "versions": versions,
        }

    def _device(self) -> str:
        return self.loop.agent.train_step_counter.device.partition("device:")[2]

    @contextlib.contextmanager
    def _naming_the_step(self) -> Iterator[None]:
        try:
            with python_errors():
                yield
        except Fault as fault:
            raise Fault(f"{fault}, at step {self.steps}") from None
