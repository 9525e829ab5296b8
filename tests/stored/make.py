"""Adds the run folders of a new format version: `python -m tests.stored.make tests/stored/2.tar.xz`.

An archive is never made again once it has been released.
"""

import contextlib
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import tfrl
from tfrl.training import daily, experiment

SMALL = ["ReplayFeed.capacity=40", "ReplayFeed.warmup_steps=20", "ReplayFeed.batch_size=4"]
RUNS = {
    "qrdqn_cartpole": (30, [*SMALL, "VectorEncoder.hidden_units=(5,)"]),
    "tqc_pendulum": (30, [*SMALL, "SacAgent.hidden_units=(5,)"]),
    "ppo_cartpole": (40, ["PPOAgent.hidden_units=(5,)", "RolloutFeed.length=4"]),
    "changepoint_piecewise": (40, []),
    "klucb_bernoulli": (40, []),
    "bandit_from_log": (1, ["Log.source='log.csv'"]),
}


def answers(root):
    """What the export says about one fixed observation, without its draws."""
    policy = tfrl.load_policy(root)
    served = policy.serve(tfrl.specs.zeros(policy.time_step_spec.observation, 1))
    drawn = ("action", "propensity") if "propensity" in served else ()
    return {name: value.numpy().tolist() for name, value in served.items() if name not in drawn}


def make():
    random = np.random.default_rng(0)
    log = pd.DataFrame({"feature_age": random.integers(80, size=30), "feature_device": ["phone", "laptop"] * 15})
    log.assign(action=["a", "b", "c"] * 10, propensity=1 / 3, reward=random.random(30)).to_csv("log.csv", index=False)
    for name, (steps, bindings) in RUNS.items():
        experiment.train(name, [name], [*bindings, "Trainer.final_episodes=1", "Trainer.log_interval=10"], steps=steps)
    daily.score("bandit_from_log", log, "decisions.csv")
    daily.learn("bandit_from_log", [pd.read_csv("decisions.csv")[:10].assign(reward=1)])
    Path("answers.json").write_text(json.dumps({name: answers(name) for name in RUNS}))


def anonymous(entry):
    """TensorBoard's files are named for the host, and tfrl never reads them."""
    return None if "tfevents" in entry.name else entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with (
        tarfile.open(sys.argv[1], "x:xz") as archive,
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        make()
        archive.add(".", filter=anonymous)
