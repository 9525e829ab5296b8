"""The `tfrl` command. TensorFlow is imported only once the arguments are known to be good."""

import argparse
import atexit
import functools
import gc
import importlib
import json
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from tfrl.bin import errors, log_commands, sweep_commands
from tfrl.training import shipped

# Keras and TensorFlow import these if they can: for audio files, sparse arrays, JAX's models and galleries of images.
_UNNEEDED = {"scipy.signal", "scipy.sparse", "jax", "matplotlib"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def folder(text: str) -> str:
    if not text:  # It is what an unset shell variable gives.
        raise ValueError(text)
    return text


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="tfrl", description="Reinforcement learning on TensorFlow and Keras 3.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, action: Any, summary: str, in_folder: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=action, traceback=False)
        if in_folder:
            added.add_argument("--root_dir", type=folder, required=True, help="the run folder")
        if name != "configs":
            added.add_argument("--traceback", action="store_true", help="show an error's whole traceback")
        return added

    train = command("train", _train, "train from a gin file, or resume the run in the folder")
    train.add_argument("--seed", type=int, help="the run's seed (default: the config's, or 0)")
    for each in (train, sweep_commands.add_to(command)):
        each.add_argument("--gin_file", action="append", required=True, help="a path or a shipped name; can repeat")
        each.add_argument(
            "--gin_param",
            "--gin_bindings",
            action="append",
            default=[],
            help="such as 'DqnAgent.gamma=0.9'; can repeat",
        )
        each.add_argument(
            "--steps", type=int, help="a run's total environment steps, or updates on a log (default: the config's)"
        )
        each.add_argument("--env", help="a Gymnasium id, in place of the config's environment")

    evaluate = command("evaluate", _evaluate, "play fresh episodes with a run's exported policy")
    evaluate.add_argument("--episodes", type=int, default=100, help="how many (default: 100)")
    evaluate.add_argument("--seed", type=int, default=0, help="fixes the episodes (default: 0)")
    evaluate.add_argument("--env", help="a Gymnasium id, in place of the run's environment")
    evaluate.add_argument("--gif", help="also film an episode, into this file")
    evaluate.add_argument("--json", action="store_true", help="print the score as a JSON object")

    export = command("export", _export, "write a model from a run's latest checkpoint")
    export.add_argument("--format", choices=["saved_model", "litert"], default="saved_model")
    export.add_argument("--output", help="where to put it (default: policy/ or policy.tflite in the run folder)")

    log_commands.add_to(command)
    command("configs", _configs, "list the shipped configs", in_folder=False)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # It announces itself at any log level, and XLA does without.
    gc.set_threshold(100_000)  # Tracing makes many objects, and little garbage.
    atexit.register(gc.freeze)  # Or Python would search them all at exit.
    sys.path.append(str(Path.cwd()))  # For modules that a gin file or an environment id names.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(
                f"tfrl {args.command}: {errors.cause(message)}", file=sys.stderr
            )
            args.run(args)
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 128 + getattr(interrupt, "number", signal.SIGINT)
    except Exception as error:
        theirs = errors.users_traceback(error)
        if args.traceback or not (theirs or isinstance(error, ValueError | TypeError | OSError)):
            raise
        print(theirs or f"tfrl {args.command}: {errors.cause(error)}", file=sys.stderr)
        return 1 if theirs else 2
    return 0


@functools.cache
def _experiment() -> Any:
    """Imports TensorFlow, whose million objects last for ever. Searching them for cycles would take a second."""
    hidden = _UNNEEDED - set(sys.modules)
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("keras")
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()
        gc.enable()
    return importlib.import_module("tfrl.training.experiment")


def _train(args: argparse.Namespace) -> None:
    files = [shipped.find(name) for name in args.gin_file]
    summary = _experiment().train(args.root_dir, files, args.gin_param, seed=args.seed, steps=args.steps, env=args.env)
    if "train_return" in summary:  # Only the chief exports and scores.
        print(f"This worker has finished, after {summary['steps']:,} steps in all.")
        return
    print(f"{_score(summary)} after {summary['steps']:,} steps. The policy is in {Path(args.root_dir, 'policy')}.")


def _evaluate(args: argparse.Namespace) -> None:
    score = _experiment().evaluate(args.root_dir, args.episodes, args.seed, args.env, args.gif)
    print(json.dumps(score) if args.json else f"{_score(score)}.")


def _export(args: argparse.Namespace) -> None:
    print(f"The policy is in {_experiment().export(args.root_dir, args.output, args.format == 'litert')}.")


def _configs(_: argparse.Namespace) -> None:
    for name, description in shipped.descriptions().items():
        print(f"{name:<24}{description}")


def _score(score: dict[str, Any]) -> str:
    if not {"return_mean", "regret_per_decision", "reward_per_decision"} & set(score):
        return f"Learned from {score['rows']:,} rows"
    if "return_mean" not in score:
        name = "regret" if "regret_per_decision" in score else "reward"
        return f"{name.title()} {score[f'{name}_per_decision'] or 0:.4g} a decision"
    cut = f" ({score['episodes_cut_short']} cut short)" if score["episodes_cut_short"] else ""
    return f"Return {score['return_mean']:.1f} ± {score['return_std']:.1f} over {score['episodes']} episodes{cut}"
