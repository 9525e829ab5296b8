import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.coverage import cartpole_trials
from tfrl.bin.cli import main
from tfrl.evaluation import bandit_estimates
from tfrl.evaluation.bandit_estimates import estimate_bandit
from tfrl.training.estimate import estimate

OPEN_BANDIT = Path(os.environ.get("TFRL_DATA", "data"))


def test_the_worked_values():
    result = estimate_bandit([0, 1, 0, 1], [1, 0, 0, 1], [0.5, 0.5, 0.25, 0.75], [1, 0], predictions=0.4)
    values = [result[name]["value"] for name in ("ips", "snips", "direct", "doubly_robust", "logged")]
    np.testing.assert_allclose(values, [0.5, 1 / 3, 0.4, 0.3, 0.5])
    assert (result["effective_sample_size"], result["supported"]) == (1.8, False)
    with pytest.raises(ValueError, match="row 3: the propensity"):
        estimate_bandit([0, 1, 0], [1, 0, 0], [0.5, 0.5, 0], [1, 0])


def test_the_reward_model_matches_a_regression_for_each_action_and_fold_in_blocks_of_any_size(monkeypatch):
    random = np.random.default_rng(1)
    action, reward, features = random.integers(3, size=61), random.normal(size=61), random.normal(size=(61, 6))
    target, x = random.dirichlet(np.ones(4), 61), np.c_[features, np.ones(61)]  # The last action is never taken.

    def model(rows):
        penalised = [
            (np.r_[x[r], np.eye(7)], np.r_[reward[r] - reward.mean(), np.zeros(7)])
            for r in (rows & (action == a) for a in range(4))
        ]
        return reward.mean() + x @ np.transpose([np.linalg.lstsq(*each)[0] for each in penalised])

    fold = np.random.default_rng(0).permutation(61) % 5
    apart = sum((fold == k)[:, None] * model(fold != k) for k in range(5))
    monkeypatch.setattr(bandit_estimates, "_AT_ONCE", 50)
    result = estimate_bandit(action, reward, np.full(61, 1 / 3), target, features)
    robust = np.sum(target * apart, axis=1) + 3 * target[range(61), action] * (reward - apart[range(61), action])
    assert result["doubly_robust"]["value"] == pytest.approx(robust.mean())
    assert result["direct"]["value"] == pytest.approx(np.sum(target * model(fold >= 0)) / 61)


def test_features_may_be_a_frame_of_huge_collinear_columns():
    random = np.random.default_rng(0)
    began = 1.7e9 + random.uniform(0, 1e5, 600)
    times = pd.DataFrame({"began": began, "ended": began + np.arange(600) % 5, "again": began})
    result = estimate_bandit(
        random.integers(3, size=600), random.normal(size=600), [1 / 3] * 600, [0.2, 0.3, 0.5], times
    )
    assert -0.2 < result["doubly_robust"]["low"] < result["doubly_robust"]["high"] < 0.2


def test_the_reward_model_is_cross_fitted():
    """With more features than rows, a model fitted on every row would leave no residual to correct."""
    random = np.random.default_rng(0)
    reward, features = random.normal(size=20), 100 * random.normal(size=(20, 40))
    result = estimate_bandit(np.zeros(20), reward, np.full(20, 0.5), [1.0], features)
    assert result["direct"]["value"] == pytest.approx(reward.mean(), abs=1e-3)
    assert result["doubly_robust"]["high"] - result["doubly_robust"]["low"] > 1.5


@pytest.mark.parametrize(
    ("action", "propensity", "clicks", "doubt"),
    [([0], 1, 500, "never tried"), ([0, 1], 0.9, 500, "weights average 0.56"), ([0, 1], 0.5, 4, "about 4 rewards")],
)
def test_it_says_when_the_log_cannot_tell(action, propensity, clicks, doubt):
    result = estimate_bandit(np.resize(action, 2000), np.arange(2000) < clicks, np.full(2000, propensity), [0.5, 0.5])
    assert not result["supported"]
    assert doubt in " ".join(result["doubts"])


def test_a_sequential_log_cannot_judge_actions_that_it_never_tried():
    random = np.random.default_rng(0)
    rows = {
        "x": random.normal(size=4000),
        "action": np.zeros(4000),
        "reward": random.random(4000),
        "id": np.arange(4000) // 10,
    }
    columns = {"observation": "x", "episode": "id", "time_limit": 10, "gamma": 0.5}
    result = estimate(rows, **columns)
    assert (result["fqe"]["value"], result["supported"]) == (pytest.approx(1, abs=0.05), True)
    assert "unlike anything" in " ".join(estimate(rows, **columns, actions=2)["doubts"])


def episodes_of_ten(size, **columns):
    return {"step": np.arange(size) % 10, "done": np.arange(size) % 10 == 9, **columns}


def test_a_continuous_action_s_cost_is_found_among_many_columns():
    random = np.random.default_rng(0)
    action = np.clip(random.normal(0, 0.3, 10_000), -1, 1)
    rows = episodes_of_ten(10_000, x=random.normal(size=(10_000, 30)), action=1000 + action, reward=-(action**2))
    result = estimate(rows, observation=["step", "x"], terminal="done", gamma=1, action_bounds=(999, 1001))
    assert result["fqe"]["value"] == pytest.approx(-10 / 3, rel=0.15)


def test_a_fit_is_doubted_without_the_time_or_with_no_end():
    rows = episodes_of_ten(2000, x=np.random.default_rng(0).normal(size=2000), action=[0] * 2000, reward=[1] * 2000)
    assert "own return" in " ".join(estimate(rows, observation="x", terminal="done", gamma=0.9)["doubts"])
    assert estimate(rows, observation="step", categorical="step", terminal="done", gamma=0.9)["supported"]
    endless = {"observation": "x", "terminal": "done", "time_limit": np.int64(10)}
    assert estimate(rows, **endless, gamma=0.9)["fqe"]["value"] == pytest.approx(10, rel=1e-3)
    assert "diverged" in " ".join(estimate(rows, **endless, gamma=1)["doubts"])


def test_far_from_the_logged_policy_the_interval_widens_and_no_wrong_answer_is_supported():
    results = cartpole_trials(40)
    wrong = [x for x in results if not x["fqe"]["low"] <= 100 <= x["fqe"]["high"]]
    assert len(wrong) <= 2
    assert not any(x["supported"] for x in wrong)


@pytest.mark.skipif(not OPEN_BANDIT.exists(), reason="TFRL_DATA must name a folder with the Open Bandit sample")
def test_the_known_values_of_the_open_bandit_dataset(capsys):
    def run(name):
        columns = ["--action=item_id", "--reward=click", "--propensity=propensity_score"]
        assert (
            main(["estimate", f"--log={OPEN_BANDIT}/obd_men_{name}.csv", *columns, "--policy=uniform", "--json"]) == 0
        )
        return json.loads(capsys.readouterr().out)

    own, other = run("random"), run("bts")
    assert [own["ips"]["value"], own["logged"]["value"]] == pytest.approx([0.0046, 0.0046])
    assert [round(other[name]["value"], 7) for name in ("ips", "snips", "logged")] == [0.0030086, 0.0031894, 0.0069]
    assert round(other["effective_sample_size"], 1) == 655.7


def test_the_default_observation_column_is_used_and_with_none_there_is_no_direct_estimate():
    random = np.random.default_rng(0)
    x = random.choice([-1.0, 1.0], 2000)
    action = np.where(random.random(2000) < 0.9, x > 0, x < 0).astype(int)
    rows = {"action": action, "reward": x * (2 * action - 1), "p": np.where(action == (x > 0), 0.9, 0.1)}
    assert abs(estimate(rows | {"observation": x}, propensity="p")["direct"]["value"]) < 0.05  # The truth is 0.
    assert {"ips", "direct"} & set(estimate(rows, propensity="p")) == {"ips"}
    with pytest.raises(ValueError, match="no column 'observation'"):
        estimate(rows | {"done": action}, terminal="done", time_limit="none")
