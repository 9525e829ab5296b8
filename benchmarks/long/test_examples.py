"""The examples that train for long, to their ends and with users' settings. `tests/test_project.py` cuts them short."""

from pathlib import Path

import pytest

from tests.worlds import python

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path):
    return lambda name: python(EXAMPLES / f"{name}.py", cwd=tmp_path)


def test_the_readme_s_example_balances_cartpole(run):
    assert float(run("five_lines")) >= 475


def test_on_mostly_random_play_cql_beats_cloning(run):
    lines = run("offline_cartpole").splitlines()
    logged, cloning, cql = (float(line.split()[-1]) for line in lines)
    assert cql > 2 * max(logged, cloning)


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
