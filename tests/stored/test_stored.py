"""The run folders of every format version open, whole."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfrl
from tests.stored.make import RUNS, answers
from tfrl.training import checkpoint_file, daily, experiment

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name, autouse=True)
def unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_today_s_version_has_its_archive():
    assert f"{checkpoint_file.FORMAT_VERSION}.tar.xz" in [path.name for path in ARCHIVES]


@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_serves_and_goes_on_from_its_checkpoint(name):
    expected, rows = json.loads(Path("answers.json").read_text())[name], pd.read_csv(f"{name}/metrics.csv")
    steps, stored = RUNS[name][0], answers(name)
    options = [f"{name}/config.gin"], ["Trainer.mode='eager'", "Run.threads=1"]
    _, (trainer,), *_ = experiment.prepare(name, *options)
    trainer.export("again")
    for served in (stored, answers("again")):
        for output, value in expected.items():
            np.testing.assert_allclose(served[output], value, atol=1e-5)
    if name == "qrdqn_cartpole":
        assert tfrl.specs.action_count(tfrl.load_policy(name).action_spec, "the export") == 2
        assert trainer.run(steps + 10)["updates"] == 10
        pd.testing.assert_frame_equal(pd.read_csv(f"{name}/metrics.csv")[: len(rows)], rows)


def test_a_stored_bandit_knows_its_decisions_and_the_rows_that_it_learned_from():
    rewards = pd.read_csv("decisions.csv").assign(reward=0)
    assert daily.learn("bandit_from_log", [rewards]) == {"learned": 20, "repeated": 10}
    assert tfrl.estimate("log.csv", "bandit_from_log", propensity="propensity")["rows_learned_from"] == 24
