"""Trials on Ray Tune. Tune places, retries and stops them; their state is in their own run folders."""

import logging
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune import schedulers

from tfrl.sweeps.trials import Trial

_RETRIES = 5
_STEP_SECONDS = 1.0  # Tune can have a trial save only between two steps, and waits 5 s for that.
_SCORES = {"eval_return": 1, "return_mean": 1, "regret_per_decision": -1, "reward_per_decision": 1}


class _Gently(schedulers.TrialScheduler):
    """Asks a trial to stop, through its folder. Tune would end its process before it had saved and exported."""

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        asked = trial.config["trial"].outcome()["state"] == "stopping"  # The median rule must not hear of it again.
        if not asked and super().on_trial_result(tune_controller, trial, result) == self.STOP:
            trial.config["trial"].record("stopping")
        return self.CONTINUE


class _Halving(_Gently, schedulers.ASHAScheduler):
    def __init__(self) -> None:
        super().__init__("percent", "score", "max", max_t=1000, grace_period=20, reduction_factor=2)


class _Median(_Gently, schedulers.MedianStoppingRule):
    def __init__(self) -> None:
        super().__init__("percent", "score", "max", grace_period=20)


def run(
    root: Path,
    trials: Sequence[Trial],
    scheduler: str | None,
    resources: dict[str, float],
    on_end: Callable[[Trial], None],
) -> None:
    """Runs them all on the cluster that Ray is connected to, and calls `on_end` as each is done with."""

    if not any(all(node["Resources"].get(name, 0) >= x for name, x in resources.items()) for node in ray.nodes()):
        raise ValueError(f"no node has what one trial needs: {resources}")
    for trial in trials:
        trial.record("waiting")

    class Recorder(tune.Callback):
        def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            on_end(trial.config["trial"])

        def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
            trial.config["trial"].record("failed", error=f"its process was lost {_RETRIES + 1} times")
            on_end(trial.config["trial"])

    os.environ |= {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1"}
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    shared = {"directory": str(Path.cwd()), "pauses": bool(scheduler)}
    # bfloat16 needs a flag that XLA reads only once in a process.
    precisions = {binding for trial in trials for binding in trial.bindings if "mixed_precision" in binding}
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # Ray's own would not let them save.
    with tempfile.TemporaryDirectory(dir=root, prefix=".tune-") as scratch:
        tune.Tuner(
            tune.with_resources(_Runner, resources),
            param_space={"trial": tune.grid_search(list(trials)), **shared},
            tune_config=tune.TuneConfig(
                scheduler={"asha": _Halving, "median": _Median}[scheduler]() if scheduler else None,
                reuse_actors=len(precisions) < 2,  # Importing TensorFlow takes a third of a short run.
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=scratch,
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                callbacks=[Recorder()],
                verbose=0,
            ),
        ).fit()


class _Runner(tune.Trainable):
    def setup(self, config: dict[str, Any]) -> None:
        os.chdir(config["directory"])
        sys.path.append(config["directory"])
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # As the command does, so that the results are the same.
        self._trial: Trial = config["trial"]
        self._rows: Generator[dict[str, Any], bool | None] | None = None

    def step(self) -> dict[str, Any]:
        """Runs up to the next score that a scheduler could act on, for about a second, or to the end."""
        try:
            stopping = self._rows is not None and self._trial.outcome()["state"] == "stopping"
            rows, pause_at = self._rows or self._start(), time.monotonic() + _STEP_SECONDS
            while row := rows.send(stopping or None):
                figures = {name: row[name] for name in _SCORES if row.get(name) is not None}
                score = next(({"score": _SCORES[name] * value} for name, value in figures.items()), {})
                result = {"percent": 100 * row["steps"] / max(1, self._steps)} | score
                if "versions" in row:
                    self._trial.record(
                        "stopped" if stopping and row["steps"] < self._steps else "finished", figures=figures
                    )
                    self._rows = None
                    return result | {"done": True}
                if not stopping and ((score and self.config["pauses"]) or time.monotonic() > pause_at):
                    return result
        except BlockingIOError:  # The process that had this trial before has not quite gone, so Tune is to try again.
            raise
        except Exception as error:  # It would only happen again.
            self._trial.record("failed", error=f"{type(error).__name__}: {error}".partition("In call to")[0])
        self._rows = None
        return {"percent": 0, "done": True}

    def cleanup(self) -> None:
        """After Ctrl-C, the trial saves where it stands."""
        if self._rows is not None:
            self._rows.close()
            self._rows = None

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def _start(self) -> Generator[dict[str, Any], bool | None]:
        from tfrl.training import experiment

        trial = self._trial
        bindings = ["Trainer.progress = False", *trial.bindings]
        _, trainers, self._steps, text = experiment.prepare(trial.folder, trial.files, bindings, **trial.flags)
        if len(trainers) > 1:
            raise ValueError("a trial has one replica: leave Run.strategy out")
        self._rows = trainers[0].running(self._steps, text)
        return self._rows
