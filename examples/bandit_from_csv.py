"""From a CSV of past offers to a served bandit: train, judge, score today's visitors, and learn from their clicks."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
folder = Path("runs/offers")
folder.mkdir(parents=True)


def visitors(count):
    device = random.choice(["phone", "laptop"], count)
    return pd.DataFrame({"feature_age": random.integers(18, 80, count), "feature_device": device})


def clicks(table):
    """The young like games, and people on laptops like books."""
    suits = np.where(
        table.action == "games", table.feature_age < 40, (table.action == "books") & (table.feature_device == "laptop")
    )
    return (random.random(len(table)) < 0.1 + 0.4 * suits).astype(int)


def tfrl(command):
    subprocess.run([sys.executable, "-m", "tfrl", *command.split()], check=True, cwd=folder)


log = visitors(20_000).assign(action=random.choice(["books", "games", "socks"], 20_000), propensity=1 / 3)
log.assign(reward=clicks(log)).to_csv(folder / "log.csv", index=False)
tfrl("train --gin_file=bandit_from_log --root_dir=run --gin_param=Log.source='log.csv'")
tfrl("estimate --log=log.csv --propensity=propensity --policy=run")

visitors(1000).to_csv(folder / "today.csv", index=False)
tfrl("score --root_dir=run --contexts=today.csv --keep=feature_* --output=decisions.csv")

decisions = pd.read_csv(folder / "decisions.csv")
decisions.assign(reward=clicks(decisions))[["decision_id", "reward"]].to_csv(folder / "rewards.csv", index=False)
tfrl("learn --root_dir=run --rewards=rewards.csv")
