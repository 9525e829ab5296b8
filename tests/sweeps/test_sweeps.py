import html.parser
import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from tests.worlds import no_exports, python
from tfrl.bin.cli import main
from tfrl.sweeps import results, trials
from tfrl.training import experiment


def planned(**options):
    return trials.plan(Path("root"), ["qrdqn_cartpole"], [], **{"seeds": [0]} | options)


def test_a_grid_keeps_gin_s_text_and_more_samples_keep_the_earlier_trials():
    grid = planned(seeds=[0, 1], grid=["A.b=[(1, 2), @x/Y(), 'é,/..']", "C.d = [%M]"])
    assert [trial.bindings for trial in grid[::2]] == [
        (f"A.b = {x}", "C.d = %M") for x in ("(1, 2)", "@x/Y()", "'é,/..'")
    ]
    assert {len(trial.folder.parts) for trial in grid} == {3}
    few, many = (planned(draws=["A.b=loguniform(1e-4, 1e-2)"], samples=n) for n in (3, 200))
    logs = np.log10([float(trial.bindings[0].split()[-1]) for trial in many])
    assert many[:3] == few
    np.testing.assert_allclose(np.quantile(logs, [0, 0.5, 1]), [-4, -3, -2], atol=0.2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"grid": ["A.b=1,2"]}, "needs a list"),
        ({"grid": ["A.b=[]"]}, "would have 0"),
        ({"grid": ["A.b=[1]", "A.b=[2]"]}, "searched twice"),
        ({"draws": ["A.b=loguniform(0, 1)"]}, "above 0"),
        ({"draws": ["A.b=choice(1)"], "samples": 10**9}, "1 to 10,000 trials"),
    ],
)
def test_a_bad_search_is_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        planned(**options)


def test_a_failed_trial_stops_no_other_a_bad_one_is_cut_short_and_only_what_is_left_runs_again(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 2}')  # So the trials run in turn, on any machine.
    flags = ["--gin_file=linucb_piecewise", f"--root_dir={tmp_path}/sweep", "--steps=800", "--seeds=3"]
    command = [sys.executable, "-m", "tfrl", "sweep", *flags, "--scheduler=asha", "--cpus=2"]
    done = subprocess.run(
        [*command, "--grid=LinearUCBAgent.exploration_floor=[-1, 0.1, 1]"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (
        2,
        "tfrl sweep: 1 failed, 1 finished, 1 stopped. Each trial.json has the cause",
    )
    assert "exploration_floor must be a number" in done.stdout
    assert main([*command[3:], "--grid=LinearUCBAgent.exploration_floor=[0.1, 1]"]) == 0
    assert capsys.readouterr().out.startswith("1 finished, 1 stopped.")
    with mock.patch("tfrl.sweeps.cluster.connected"), mock.patch("tfrl.sweeps.tuning.run") as run:
        main(["sweep", *flags, "--grid=LinearUCBAgent.exploration_floor=[0.1, 1]"])
    assert [trial.outcome()["state"] for trial in run.call_args.args[1]] == ["stopped"]  # With no scheduler.
    with no_exports():
        experiment.train(
            tmp_path / "alone", ["linucb_piecewise"], ["LinearUCBAgent.exploration_floor=0.1"], seed=3, steps=800
        )
    swept, stopped, alone = (
        json.loads(next(tmp_path.glob(f"{x}/summary.json")).read_text()) for x in ("*/*-0.1_*/*", "*/*r-1_*/*", "alone")
    )
    assert swept["regret_per_decision"] == pytest.approx(alone["regret_per_decision"], 1e-5)
    assert stopped["steps"] < 400


@pytest.mark.variant
def test_a_trial_in_bfloat16_after_one_in_float32_is_still_compiled(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"CPU": 1}')
    monkeypatch.delenv("XLA_FLAGS")  # The tests' own have XLA read its flags again.
    flags = ["--gin_file=simple_q_cartpole", f"--root_dir={tmp_path}", "--steps=10"]
    python("-m", "tfrl", "sweep", *flags, "--grid=Run.mixed_precision=[False, True]")
    assert [json.loads(path.read_text())["mode"] for path in tmp_path.glob("*/*/summary.json")] == ["xla", "xla"]


def write_run(folder, score, seed, binding=None, steps=30):
    folder.mkdir(parents=True)
    (folder / "metrics.csv").write_text(f"steps,eval_return,train_return\n10,0,1\n20,,1\n{steps},{score},1\n")
    summary = {"steps": steps, "seconds": 0.01, "return_mean": score, "seed": seed}
    (folder / "summary.json").write_text(json.dumps(summary))
    if binding:
        (folder / "config.gin").write_text(f"Run.seed = {seed}\nA.same = 1\nA.b = {binding}\n")


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text)


def test_a_report_groups_seeds_shows_what_differs_and_keeps_text_as_text(tmp_path):
    for seed, score in enumerate([0, 1, 2, 3, 4, 5, 9, 1000]):
        write_run(tmp_path / f"<b>{seed}", score, seed, "'<script>$^$'")
    write_run(tmp_path / "deep/other", 77, 0, "2")
    assert main(["report", str(tmp_path)]) == main(["report", str(tmp_path)]) == 0
    page = Page(tmp_path / "report.html")
    assert not page.tags & {"script", "b", "link"}
    assert {"3.5", "77", "3,000", "A.b", "'<script>$^$'", "<b>7"} <= set(page.texts)
    assert not {"A.same", "Run.seed"} & set(page.texts)
    (tmp_path / "report.png").write_text("mine")
    assert main(["report", str(tmp_path)]) == main(["report", str(tmp_path / "nothing")]) == 2


def test_runs_that_stopped_earlier_are_scored_apart(tmp_path):
    for seed, (score, steps) in enumerate([(200, 1000), (100, 990), (7, 400), (8, 400), (3, 200)]):
        write_run(tmp_path / f"seed-{seed}", score, seed, "1", steps)
    assert main(["report", str(tmp_path)]) == 0
    assert {"150", "990 to 1,000", "7.5"} <= set(Page(tmp_path / "report.html").texts)


def test_a_setting_that_only_one_group_binds_is_shown_unless_its_class_is_not_the_other_s(tmp_path):
    for name, binding in {"plain": "@Mine", "bound": "@Mine\nMine.gamma = 0.5", "other": "@Rival\nRival.x = 1"}.items():
        write_run(tmp_path / name, 1, 0, binding)
    assert main(["report", str(tmp_path)]) == 0
    assert {"A.b", "Mine.gamma", "Rival.x"} & set(Page(tmp_path / "report.html").texts) == {"A.b", "Mine.gamma"}


def test_runs_from_python_are_grouped_by_their_names(tmp_path):
    for name, seed in [("a-0", 0), ("a-1", 1), ("b-1", 1), ("width-64", 4), ("width-65", 5)]:
        write_run(tmp_path / name, 1, seed)
    assert list(map(len, results.groups([tmp_path]))) == [2, 1, 1, 1]


def test_the_interval_of_the_interquartile_mean_covers_the_truth():
    _, low, high = results.interquartile_mean(np.random.default_rng(0).normal(size=(20, 300)))
    assert 0.88 < np.mean((low < 0) & (high > 0)) < 0.99


def test_draws_from_a_narrow_range_differ_and_stay_inside_it():
    drawn = [float(trial.bindings[0].split()[-1]) for trial in planned(draws=["A.b=uniform(0.9999, 0.99999)"])]
    assert len(set(drawn)) == 10
    assert 0.9999 <= min(drawn) < max(drawn) <= 0.99999


def test_a_linked_run_counts_and_a_copy_of_a_seed_does_not(tmp_path):
    for name, seed in [("runs/a", 0), ("runs/copy", 0), ("elsewhere", 1)]:
        write_run(tmp_path / name, 1, seed, "1")
    (tmp_path / "runs/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "runs/copy/summary.json").unlink()
    (tmp_path / "runs/copy/checkpoints").mkdir()
    for name in ("a", "copy"):
        (tmp_path / "runs" / name / "all").symlink_to("..")
    with pytest.warns(UserWarning, match="copy is left out"):
        (runs,) = results.groups([tmp_path / "runs"])
    assert [run.folder.name for run in runs] == ["elsewhere", "a"]
