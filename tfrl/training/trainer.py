"""Runs the training loop a chunk at a time, and logs, evaluates and saves between chunks."""

import collections
import concurrent.futures
import contextlib
import sys
import time
import warnings
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfrl import specs
from tfrl.agents import Agent
from tfrl.agents.descent import refuse_untrained
from tfrl.callbacks import NeedsTensorFlow
from tfrl.environments import Environment
from tfrl.execution import Compiler
from tfrl.faults import check_counts, check_kind, check_sizes
from tfrl.files import write_text
from tfrl.metrics import Metric
from tfrl.training import checkpoint_file, checkpoints, curve, starting, summary
from tfrl.training.evaluator import Evaluator
from tfrl.training.feeds import Feed
from tfrl.training.intervals import next_due
from tfrl.training.keeper import Keeper
from tfrl.training.log_feed import default_feed
from tfrl.training.loop import TrainingLoop
from tfrl.training.progress import progress_bar
from tfrl.training.run_folder import MetricsLog, Row, RunFolder
from tfrl.training.signals import Stopped, signals_held

_CHUNK_SECONDS = 0.5  # How long Python may sleep: the progress bar and Ctrl-C wait for it.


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
        start_from: Another run's folder, whose latest weights this run begins with. Its schedules start anew.
        checkpoint_seconds: Time between checkpoints. One is also saved at the end, and on Ctrl-C or SIGTERM.
        mode: "xla", "graph", "python" or "eager", to overrule the choice of how the loop runs.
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
        if eval_interval is not None:
            check_counts(1, eval_interval=eval_interval)
        elif keep_best:
            raise ValueError("keep_best needs evaluations: give an eval_interval, or set keep_best to False")
        check_sizes(checkpoint_seconds=checkpoint_seconds, zero_allowed=True)
        _check_parts(environment, agent, metrics, eval_environment)
        if start_from is not None:
            starting.take_scales(environment.schema, root_dir, start_from)
        self._evaluator = Evaluator(environment, agent, eval_environment, eval_episodes, keep_best, seed)
        self.loop = TrainingLoop(
            environment, agent, feed or default_feed(environment, agent)(environment, agent, seed=seed), metrics
        )
        self._replica = replica = self.loop.replica
        folder = RunFolder(root_dir if replica.is_chief else Path(root_dir, "replicas", str(replica.index)))
        self._log_interval, self._final_episodes = log_interval, final_episodes
        self._eval_interval = eval_interval if self._evaluator.environment else None
        self._checkpoint_seconds, self._mode, self._start_from = checkpoint_seconds, mode, start_from
        self._keeper = Keeper(self.loop, self._evaluator.best, folder, seed)
        self._progress = progress and replica.is_chief

    @property
    def folder(self) -> RunFolder:
        return self._keeper.folder

    @property
    def steps(self) -> int:
        return int(self.loop.steps.result())

    @property
    def variables(self) -> dict[str, tf.Variable]:
        """All the state that a checkpoint holds, by name."""
        return self._keeper.variables

    def run(self, steps: int, config: str | None = None) -> dict[str, Any]:
        """Trains until the run has taken `steps` in all, then exports the policy and scores the export.

        `config` is text to keep as `config.gin`. Returns what `summary.json` holds.
        """
        return collections.deque(self.running(steps, config), maxlen=1).pop()

    def running(self, steps: int, config: str | None = None) -> Generator[dict[str, Any], bool | None]:
        """`run`, which pauses to yield each logged row, and last the summary. Sending it True ends it early.

        Closing it saves a checkpoint, and exports nothing.
        """
        check_counts(0, steps=steps)
        self._compile()
        with self.folder.claimed():
            self._begin()
            summary.note_log(self.folder, self.loop.environment, self._start_from)
            if config is not None:
                write_text(self.folder.config, config)
            with signals_held() as signals:
                try:
                    yield from self._train(steps, signals)
                except NeedsTensorFlow:
                    if self._mode:
                        raise
                    self._begin_in_python_mode()
                    yield from self._train(steps, signals)
            if self.steps and not self.loop.agent.train_step_counter:
                warnings.warn(
                    f"the run ended at step {self.steps:,}, before its first update, so it has learned nothing: "
                    "give it more steps, fewer environments or a shorter warm-up",
                    stacklevel=1,
                )
            score = {}
            if self._replica.is_chief:
                self.export()
                score = self._evaluator.score_export(self.folder.policy, self._final_episodes)
            self.folder.write_summary(result := summary.summarise(self.loop, self._keeper.record, score))
            self._replica.poll(0)  # A worker that left early would look dead to the others.
        yield result

    def restore(self) -> bool:
        """Loads the latest checkpoint, if there is one, and says whether there was."""
        return self._keeper.restore()

    def export(self, path: str | Path | None = None) -> None:
        """Writes the latest checkpoint's policy, by default to `policy/`. A path that ends in `.tflite` gets LiteRT."""
        self._keeper.restore_policies()
        self._evaluator.export(self.folder, path, self._keeper.record.live_is_best)

    def _begin(self) -> None:
        self._keeper.begin(self._compiler.mode, self._start_from)
        self._compile()  # Again, if what was loaded has changed a constant.
        if self._progress:
            start = f"Resuming at step {self.steps:,}" if self.steps else "Starting"
            where = self.loop.device + (f", the first of {n} replicas," if (n := self._replica.count) > 1 else "")
            print(f"{start} on {where} in mode {self._compiler.mode}: {self._compiler.reason}.", file=sys.stderr)

    def _begin_in_python_mode(self) -> None:
        reached, self._mode, self._keeper.needs_tracing = self.steps, "python", True
        self._compile()
        self._begin()
        if reached - self.steps > self.loop.environment.batch_size:
            warnings.warn(
                f"the environment used TensorFlow at step {reached:,}, so the run went back to step {self.steps:,}. "
                "mode='python' avoids that",
                stacklevel=1,
            )

    def _compile(self) -> None:
        if self._keeper.needs_tracing:
            path = checkpoints.latest(self.folder.checkpoints)
            self._compiler = Compiler(self._mode, kept=checkpoint_file.read_record(path)["mode"] if path else None)
            with concurrent.futures.ThreadPoolExecutor(1) as pool:  # An error there comes again when it evaluates.
                if self._eval_interval and self._replica.is_chief:
                    pool.submit(self._evaluator.compile(self._mode))
                self._chunk = self.loop.compile(self._compiler)
            self._keeper.needs_tracing = False

    def _train(self, steps: int, signals: list[int]) -> Generator[Row, bool | None]:
        total = min(steps, self.loop.feed.last_step)
        rows, done, length, warmup = self._keeper.record.rows, self.steps, 1, self.loop.feed.warmup_steps
        columns = [*self.loop.figures(), *(["eval_return"] if self._evaluator.environment else [])]
        with (
            self.folder.logging(columns, rows) as log,
            progress_bar(done, total, self._progress) as show,
        ):
            self._log(log, row := self.loop.figures(), signals)  # A signal may have cut this step's evaluation short.
            if done < total and not signals:
                self._warm_up()
            saved_at = clock = time.perf_counter()
            halted = any(*self._replica.poll(len(signals)))
            while done < total and not halted:
                stop = min(total, done + length, *self._next_row(), warmup if done < warmup else total)
                earlier, row = row, self._advance(int(stop))
                done = row["steps"]
                speed = (done - earlier["steps"]) / (time.perf_counter() - clock)
                length = _next_length(earlier, row, speed, warmup)
                logged = self._log(log, row, signals, steps_per_second=speed)
                show(done, speed, row)
                self._keeper.record.seconds += time.perf_counter() - clock
                try:
                    ended = logged and (yield row)
                except GeneratorExit:  # The caller has left its loop.
                    self._keeper.save()
                    raise
                due = time.perf_counter() - saved_at >= self._checkpoint_seconds
                lengths, dues, ends, stops = self._replica.poll(length, due, bool(ended), max(signals, default=0))
                length, halted = int(min(lengths)), any(ends + stops)
                if any(dues):
                    self._keeper.save()
                    saved_at = time.perf_counter()
                clock = time.perf_counter()
            self._judge_last(signals)
            self._keeper.save()
            # A last row between two intervals stays out of the record, as a longer run would not have it.
            last = [] if rows and rows[-1]["steps"] == done else [self.loop.figures()]
            for row in last:
                log.write(row)
            summary.draw(self.folder, self.loop, rows + last)
            (stops,) = self._replica.poll(max(signals, default=0))
        if any(stops):
            raise Stopped(f"Stopped and saved at step {done:,}. Run it again to go on.", int(max(stops)))

    def _warm_up(self) -> None:
        """A chunk with no steps to take. While XLA compiles it, Python is free to import what draws the curve."""
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            pool.submit(curve.figure_class)
            self._chunk(tf.zeros([], tf.int64))

    def _advance(self, stop: int) -> Row:
        self._keeper.record.live_is_best = False
        self._keeper.note_change()
        with self.loop.naming_the_step():
            readings = self._chunk(tf.constant(stop, tf.int64))
            if not readings.clean:
                self.loop.faults.raise_first()
        return self.loop.figures(readings)

    def _next_row(self) -> tuple[float, float]:
        """The steps at which a plain row, and an evaluation, are next due."""
        logged = self._keeper.record.rows[-1]["steps"] if self._keeper.record.rows else 0
        return next_due(logged, self._log_interval), next_due(logged, self._eval_interval)

    def _log(self, log: MetricsLog, row: Row, signals: list[int], **wall_clock: float) -> bool:
        """Writes the row if one is due, and says whether it did. A signal leaves an evaluation for the next start."""
        plain, evaluation = self._next_row()
        if row["steps"] < min(plain, evaluation):
            return False
        if row["steps"] >= evaluation and self._replica.is_chief:
            try:
                row["eval_return"] = self._evaluate(signals)
            except Stopped:
                return False
            if self._evaluator.best:
                self._evaluator.best.consider(row["eval_return"])
        self.loop.forget_losses()
        self._keeper.record.rows.append(row)
        self._keeper.note_change()
        log.write(row, **wall_clock)
        return True

    def _judge_last(self, signals: list[int]) -> None:
        """A policy between two evaluations may be the best. It is not kept, as a longer run would not have seen it."""
        evaluated = [row["steps"] for row in self._keeper.record.rows if "eval_return" in row]
        if (best := self._evaluator.best) and evaluated and evaluated[-1] < self.steps and not signals:
            with contextlib.suppress(Stopped):
                self._keeper.record.live_is_best = best.yields_to(self._evaluate(signals))
                self._keeper.note_change()

    def _evaluate(self, signals: list[int]) -> float:
        def check_in() -> None:
            if signals:
                raise Stopped("", signals[0])

        with self.loop.naming_the_step():
            return self._evaluator.evaluate(self.steps, check_in)


def _next_length(before: Row, after: Row, speed: float, warmup: int) -> int:
    """Updates are much slower than steps, so the pace of a chunk that had none is no guide to one that may."""
    if before["steps"] < warmup <= after["steps"]:
        return 1
    length = max(1, int(speed * _CHUNK_SECONDS))
    in_a_lull = after["steps"] > warmup and after["updates"] == before["updates"]
    return min(length, 2 * int(after["steps"] - before["steps"])) if in_a_lull else length


def _check_parts(environment: Environment, agent: Agent, metrics: Sequence[Metric], other: Environment | None) -> None:
    example = "GymnasiumEnvironment('CartPole-v1')"
    check_kind(Environment, example, environment=environment, eval_environment=other or environment)
    check_kind(Agent, "DqnAgent(...)", agent=agent)
    if not isinstance(metrics, list | tuple):
        raise ValueError(f"metrics must be a list; got {type(metrics).__name__}")
    check_kind(Metric, "AverageEpisodeLengthMetric()", **{f"metrics[{i}]": x for i, x in enumerate(metrics)})
    refuse_untrained(agent)
    takes = specs.batched((agent.time_step_spec.observation, agent.action_spec))
    gives = specs.batched((environment.observation_spec(), environment.action_spec()))
    if takes != gives:
        raise ValueError(f"the agent was made for the observations and actions {takes}; the environment has {gives}")
