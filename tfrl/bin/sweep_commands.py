"""The commands that work on many runs: their arguments, and what they print."""

import argparse
import collections
from collections.abc import Callable
from pathlib import Path

from tfrl.files import locked
from tfrl.sweeps import cluster, trials
from tfrl.training import shipped


def add_to(command: Callable[..., argparse.ArgumentParser]) -> argparse.ArgumentParser:
    """Returns the parser of `sweep`, which also needs the flags that it shares with `train`."""
    report = command("report", _report, "compare runs on one page, with a picture", in_folder=False)
    report.add_argument("folders", nargs="+", help="run folders, or folders with runs below them")
    report.add_argument("--output", help="the page (default: report.html in the first folder)")

    sweep = command("sweep", _sweep, "train many seeds and settings on Ray, or finish what is left of them")
    sweep.add_argument("--seeds", type=seeds, default=[0], help="separated by commas (default: 0)")
    sweep.add_argument("--grid", action="append", default=[], help="such as 'DqnAgent.gamma=[0.9, 0.99]'; can repeat")
    sweep.add_argument(
        "--random", action="append", default=[], help="such as 'Adam.learning_rate=loguniform(1e-4, 1e-2)'; can repeat"
    )
    sweep.add_argument("--samples", type=int, default=10, help="of the random bindings (default: 10)")
    sweep.add_argument("--scheduler", choices=["asha", "median"], help="stop bad trials early")
    sweep.add_argument("--address", help="of a Ray cluster (default: this machine alone)")
    sweep.add_argument("--cpus", type=float, default=1, help="for each trial (default: 1)")
    sweep.add_argument("--gpus", type=float, default=0, help="for each trial, perhaps a fraction (default: 0)")
    return sweep


def seeds(text: str) -> list[int]:
    return [int(seed) for seed in text.split(",")]


def _sweep(args: argparse.Namespace) -> None:
    if args.cpus <= 0 or args.gpus < 0:
        raise ValueError("--cpus must be above 0, and --gpus at least 0")
    root = Path(args.root_dir).expanduser().resolve()
    files = [
        name if (path := shipped.find(name)).parent == shipped.FOLDER else str(path.resolve()) for name in args.gin_file
    ]
    planned = trials.plan(
        root, files, args.gin_param, args.seeds, args.grid, args.random, args.samples, steps=args.steps, env=args.env
    )

    def show(trial: trials.Trial) -> None:
        outcome = trial.outcome()
        detail = outcome.get("error") or ", ".join(f"{name} {x:.4g}" for name, x in outcome.get("figures", {}).items())
        print(f"{trial.folder.relative_to(root)}: {outcome['state']}. {' '.join(detail.split())[:300]}", flush=True)

    done = ("finished", "stopped") if args.scheduler else ("finished",)
    if left := [trial for trial in planned if trial.outcome()["state"] not in done]:
        with cluster.connected(args.address), locked(root):
            from tfrl.sweeps import tuning

            tuning.run(root, left, args.scheduler, {"CPU": args.cpus, "GPU": args.gpus}, show)
    counts = collections.Counter(trial.outcome()["state"] for trial in planned)
    tally = ", ".join(f"{count} {state}" for state, count in sorted(counts.items()))
    if counts["waiting"] or counts["stopping"]:
        raise KeyboardInterrupt(f"Stopped, with {tally}. Run it again to go on.")
    if counts["failed"]:
        raise ValueError(f"{tally}. Each trial.json has the cause")
    print(f"{tally}. `tfrl report {args.root_dir}` compares them.")


def _report(args: argparse.Namespace) -> None:
    from tfrl.sweeps.report import report

    print(f"The report is in {report(args.folders, args.output)}.")
