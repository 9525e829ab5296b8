"""The project as a whole: its examples, its layers of imports, and its wheel."""

import re
import runpy
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.worlds import clean_environment, python

pytestmark = pytest.mark.long_runs

ROOT = Path(__file__).parents[1]


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Runs an example in an empty folder, and returns what it printed."""

    def run(name):
        monkeypatch.chdir(tmp_path)
        runpy.run_path(ROOT / f"examples/{name}.py", run_name="__main__")
        return capfd.readouterr().out

    return run


def test_the_readme_s_example_balances_cartpole(tmp_path):
    """With users' settings: its 50,000 updates are slow under the tests' own."""
    assert float(python(ROOT / "examples/five_lines.py", cwd=tmp_path, env=clean_environment())) >= 475


def test_the_hand_written_loop_balances_cartpole(run):
    assert float(run("own_loop").split()[-1]) >= 475


def test_the_reinforce_example_learns_its_sequences(run):
    assert float(run("reinforce_sequences").split()[-1]) > 0.95


def test_the_augmentation_example_draws_its_picture(run, tmp_path):
    assert (tmp_path / run("draw_augmentations").strip()).stat().st_size > 20_000


def test_on_mostly_random_play_cql_beats_cloning(run):
    lines = run("offline_cartpole").splitlines()
    logged, cloning, cql = (float(line.split()[-1]) for line in lines)
    assert cql > 2 * max(logged, cloning)


def test_the_csv_example_goes_from_a_log_to_the_next_day_s_model(run):
    printed = run("bandit_from_csv")
    robust, logged = (float(re.search(rf"{name} +(\S+)", printed)[1]) for name in ("doubly robust", "logging policy"))
    assert robust > 1.4 * logged
    assert "Learned from 1,000 rewards" in printed


def test_the_bandit_example_draws_its_picture_and_the_change_point_agent_wins(run, tmp_path):
    regrets = dict(line.rsplit(maxsplit=1) for line in run("compare_bandits").splitlines())
    assert min(regrets, key=lambda name: float(regrets[name])) == "change-point"
    assert (tmp_path / "runs/bandits/regret.png").exists()


def test_the_inventory_example_comes_near_the_best_profit(run):
    *orders, profit = run("inventory").splitlines()
    assert all(stock + int(line.split()[-1]) <= 10 for stock, line in enumerate(orders))
    assert float(profit.split()[-1]) > 120


def test_the_cvar_takes_the_safe_route_and_the_mean_the_risky_one(run, tmp_path):
    assert run("safe_route") == "by the mean: cliff road\nby the CVaR: long way\n"
    assert (tmp_path / "runs/safe_route/returns.png").exists()


@pytest.mark.parametrize(("example", "best"), [("tf_agents_dqn", -6), ("tf_agents_bandit", 0)])
def test_the_tf_agents_examples_learn(example, best, run):
    assert float(run(example).split()[-1]) == pytest.approx(best, abs=0.02)


def test_imports_go_one_way():
    assert "1 kept, 0 broken" in python("-c", "from importlinter.cli import lint_imports_command as c; c()", cwd=ROOT)


def test_a_wheel_elsewhere_finds_the_shipped_configs(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info"))
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    found = python("-c", "from tfrl.training import shipped; print(shipped.find('qrdqn_cartpole'))", cwd=site)
    assert Path(found.strip()) == site / "tfrl/configs/qrdqn_cartpole.gin"
