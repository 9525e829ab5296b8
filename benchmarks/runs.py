"""What the benchmarks share: running the `tfrl` command, and putting a table in the docs."""

import argparse
import multiprocessing
import os
import re
import subprocess
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from tfrl.training import shipped

DOCS = Path(__file__).parents[1] / "docs"
CONFIGS = Path(__file__).with_name("configs")


def output(*command: object, **options) -> str:
    """Runs a command to its end, and returns what it printed."""
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def tfrl(*arguments: object) -> str:
    return output(sys.executable, "-m", "tfrl", *arguments)


def config_of(name: str) -> str | Path:
    """A shipped config's name, or else a workload's gin file."""
    return name if name in shipped.descriptions() else CONFIGS / f"{name}.gin"


def forks() -> multiprocessing.context.BaseContext:
    """Starts processes that have TensorFlow imported already, as the command would import it, and have not used it."""
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tfrl.training.experiment"])
    return context


def write_episodes(path: Path, features: int = 4) -> None:
    """A log of noise with two actions, in the columns that the `cql_` configs read."""
    random, rows = np.random.default_rng(0), 1000
    columns = {"obs": random.normal(size=(rows, features)), "actions": random.integers(2, size=rows)}
    np.savez(path, **columns, rewards=np.ones(rows), episode_starts=np.arange(rows) % 200 == 0)


def chosen(description: str, kind: str, known: Collection[str]) -> Collection[str]:
    """The names on the command line, or all that are known."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar=kind.upper(), help=f"default: {', '.join(known)}")
    names = parser.parse_args().names
    if unknown := set(names) - set(known):
        parser.error(f"unknown {kind}: {', '.join(unknown)}")
    return names or known


def publish(page: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> dict[str, list[str]]:
    """Prints the rows, and puts them in the page's table with that header, in place of rows of the same name.

    Returns the cells of all its rows, by name.
    """
    head = f"| {' | '.join(header)} |\n|{' --- |' * len(header)}\n"
    new = {row[0]: f"| {' | '.join(row)} |\n" for row in rows}
    print("".join(new.values()), end="", flush=True)
    path = DOCS / page
    text = path.read_text(encoding="utf-8")
    table = re.search(re.escape(head) + r"((?:\|.*\n)*)", text)
    old = {line.split("|")[1].strip(): line for line in table[1].splitlines(keepends=True)}
    path.write_text(text.replace(table[0], head + "".join((old | new).values())), encoding="utf-8")
    return {name: [cell.strip() for cell in line.split("|")[1:-1]] for name, line in (old | new).items()}
