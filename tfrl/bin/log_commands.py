"""The commands that work on logs: their arguments, and what they print."""

import argparse
import json
from collections.abc import Callable
from typing import Any

_COLUMNS = {
    "reward": "(default: reward)",
    "propensity": "of the chance that each logged action had",
    "episode": "that names each row's episode",
    "episode_start": "that is true on each episode's first row",
    "terminal": "that is true where an episode ended for good",
    "timeout": "that is true where one was cut short",
    "time": "to put the rows in order by",
}
_LISTS = {
    "observation": "the features",
    "action": "the action (default: action)",
    "mask": "flags that say which actions were allowed",
    "categorical": "numbers that are ids",
}
_ESTIMATES = {
    "ips": "IPS",
    "snips": "self-normalised IPS",
    "direct": "direct",
    "doubly_robust": "doubly robust",
    "fqe": "fitted Q evaluation",
    "logged_fqe": "the logging policy, fitted",
    "logged": "the logging policy",
}


def add_to(command: Callable[..., argparse.ArgumentParser]) -> None:
    def listed(text: str) -> list[str]:
        return [name for name in text.split(",") if name]

    score = command("score", _score, "choose a bandit's action for each row of a file")
    score.add_argument("--contexts", required=True, help="a file with the observation's columns")
    score.add_argument("--output", required=True, help="a new CSV or Parquet file for the decisions")
    score.add_argument("--keep", type=listed, default=[], help="columns to copy to it, separated by commas")

    learn = command("learn", _learn, "teach a bandit the rewards of its scored decisions, and export it")
    learn.add_argument("--rewards", nargs="+", action="extend", required=True, help="files with a decision_id column")
    learn.add_argument("--reward", default="reward", help="the column of rewards (default: reward)")

    estimate = command("estimate", _estimate, "judge a policy by a log of another's decisions", in_folder=False)
    estimate.add_argument("--log", required=True, help="a CSV, Parquet or .npz file, or minari:ID")
    estimate.add_argument("--policy", required=True, help="uniform, or a run folder, whose columns are the defaults")
    for name, meaning in _LISTS.items():
        estimate.add_argument(f"--{name}", type=listed, help=f"the columns of {meaning}, separated by commas")
    for name, meaning in _COLUMNS.items():
        estimate.add_argument(f"--{name}", help=f"the column {meaning}")
    estimate.add_argument("--time_limit", type=lambda x: int(x) if x.isdigit() else x, help="steps, or none")
    estimate.add_argument("--actions", type=int, help="how many there are, if the log may lack some")
    estimate.add_argument("--gamma", type=float, default=0.99, help="the discount factor (default: 0.99)")
    estimate.add_argument("--include_learned", action="store_true", help="use rows that the policy learned from too")
    estimate.add_argument("--json", action="store_true", help="print the figures as a JSON object")


def _daily() -> Any:
    from tfrl.logs.log import require_readers

    require_readers()
    from tfrl.training import daily

    return daily


def _score(args: argparse.Namespace) -> None:
    print(
        f"{len(_daily().score(args.root_dir, args.contexts, args.output, args.keep)):,} decisions are in {args.output}."
    )


def _learn(args: argparse.Namespace) -> None:
    counts = _daily().learn(args.root_dir, args.rewards, args.reward)
    print(f"Learned from {counts['learned']:,} rewards, and skipped {counts['repeated']:,} that were given before.")


def _estimate(args: argparse.Namespace) -> None:
    from tfrl.training.estimate import estimate

    columns = {
        name: value for name in (*_LISTS, *_COLUMNS, "time_limit", "actions") if (value := vars(args)[name]) is not None
    }
    result = estimate(args.log, args.policy, args.gamma, args.include_learned, **columns)
    if args.json:
        print(json.dumps(result))
        return
    print(f"{'estimate':<28}{'value':>12}   95% interval")
    for name, label in _ESTIMATES.items():
        if name in result:
            print(
                f"{label:<28}{result[name]['value']:>12.5g}   {result[name]['low']:.4g} to {result[name]['high']:.4g}"
            )
    left_out = (
        f" The {count:,} that the policy learned from were left out." if (count := result["rows_learned_from"]) else ""
    )
    print(f"The effective sample size is {result['effective_sample_size']:,.1f}, of {result['rows']:,} rows.{left_out}")
    if not result["supported"]:
        print(f"This log cannot support an answer: {'; '.join(result['doubts'])}.")
