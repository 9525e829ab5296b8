import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import special

import tfrl
from tests.worlds import EXPERIENCE, no_exports, run_again, small_agent, snapshot
from tfrl.agents import BehavioralCloningAgent, PPOAgent, SacAgent
from tfrl.agents.conservative import continuous_penalty
from tfrl.environments import Acrobot, GymnasiumEnvironment
from tfrl.logs import learned
from tfrl.networks import ContinuousQRQFunction, DiscreteMeanQFunction, DiscreteQRQFunction, VectorEncoder
from tfrl.policies.distributions import SquashedGaussian
from tfrl.seeding import RandomStream
from tfrl.training import experiment

QUIET = {"progress": False, "log_interval": 50}


def corridor(continuous=False, size=1200, **options):
    """Episodes of 3 steps. The logged action is mostly the bad one, and the good one is paid 1."""
    random = np.random.default_rng(0)
    action = random.beta(1, 2, size) if continuous else 10 * (random.random(size) < 0.2) + 20 * (np.arange(size) == 0)
    table = {"step": np.arange(size) % 3, "action": action, "reward": action if continuous else action == 10}
    return tfrl.Log(table | {"id": np.arange(size) // 3}, "step", episode="id", time_limit="none", **options)


def sac(log, **options):
    return SacAgent(log.time_step_spec(), log.action_spec(), hidden_units=(16,), **options)


def cloning(log):
    return BehavioralCloningAgent(log.time_step_spec(), log.action_spec(), VectorEncoder((16,)))


@pytest.mark.parametrize(
    ("continuous", "make", "low", "high"),
    [
        (False, lambda log: small_agent(log, n_step_update=1, conservative_weight=0.1), 10, 10),
        (False, cloning, 0, 0),
        pytest.param(
            True,
            lambda log: sac(log, critic_network=ContinuousQRQFunction, conservative_weight=0.1, initial_log_alpha=-3),
            0.6,
            1,
            marks=[pytest.mark.long_runs, pytest.mark.variant],
        ),
        pytest.param(True, cloning, 0.25, 0.4, marks=pytest.mark.variant),
    ],
    ids=["cql", "cloning", "continuous cql", "continuous cloning"],
)
def test_a_log_alone_trains_resumes_exactly_and_exports(tmp_path, continuous, make, low, high):
    log = corridor(continuous)
    whole, second = (tfrl.Trainer(log, make(log), tmp_path / name, **QUIET) for name in ("whole", "halves"))
    assert whole.run(1500)["updates"] == 1500
    expected = snapshot(whole.loop.agent)
    with no_exports():
        assert run_again(whole, tmp_path / "halves", 70)["updates"] < second.run(1500)["updates"]
    np.testing.assert_equal(snapshot(second.loop.agent), expected)
    action = tf.saved_model.load(tmp_path / "whole/policy").signatures["serving_default"](step=tf.range(3.0))["action"]
    assert low <= np.min(action) <= np.max(action) <= high
    other = corridor(continuous, size=1203)
    with pytest.raises(ValueError, match="other rows"):
        tfrl.Trainer(other, make(other), tmp_path / "whole", **QUIET).restore()


@pytest.mark.long_runs
def test_eight_declared_actions_give_eight_outputs_and_a_held_out_part_judges_the_policy(tmp_path):
    table = {"observation": np.arange(3000.0)[:, None] % 3, "action": np.random.default_rng(0).integers(6, size=3000)}
    table |= {"reward": table["action"] == 4, "end": np.arange(3000) % 3 == 2}
    log = tfrl.Log(table, terminal="end", actions=8, holdout=0.5)
    tfrl.Trainer(log, small_agent(log, n_step_update=1, conservative_weight=0.5), tmp_path, **QUIET).run(2000)
    assert tf.saved_model.load(tmp_path / "policy").signatures["serving_default"](observation=tf.ones([1, 1]))[
        "q_values"
    ].shape == (1, 8)
    result = tfrl.estimate(table, tmp_path, gamma=0.5)
    assert (result["episodes"], result["supported"]) == (500, True)
    assert [result[name]["value"] for name in ("fqe", "logged")] == pytest.approx([1.75, 1.75 / 6], abs=0.05)


@pytest.mark.parametrize("head", [DiscreteMeanQFunction, DiscreteQRQFunction])
def test_the_discrete_penalty_matches_numpy(compiled, head):
    plain, careful = (small_agent(Acrobot(), q_network=head, n_step_update=1, conservative_weight=w) for w in (0, 2))
    q, real = plain.q_network(EXPERIENCE.observation[:, 0]).q_value.numpy(), [0, 1, 2, 4, 5, 6]
    gaps = special.logsumexp(q, axis=1) - q[range(8), EXPERIENCE.action[:, 0]]
    assert float(compiled(careful.loss)(EXPERIENCE).loss - plain.loss(EXPERIENCE).loss) == pytest.approx(
        2 * gaps[real].mean(), 1e-4
    )


def test_the_continuous_penalty_is_a_soft_maximum_over_the_logged_the_actor_s_and_uniform_actions(
    compiled, monkeypatch
):
    actor, random = SquashedGaussian(tfrl.specs.BoundedTensorSpec([1], tf.float32, -1, 1)), RandomStream(0, "test")
    monkeypatch.setattr(random, "uniform", lambda shape, *_: tf.fill(shape, -0.7))
    slopes, means = np.float32([[1], [-2], [3]]), np.float32([[0.1], [0.9], [-0.4]])
    inputs = slopes, tf.fill([3, 1], 0.5), np.c_[means, np.full((3, 1), -20, "f")]
    penalty = compiled(lambda: continuous_penalty(lambda x, a: tf.stack([x * a, 2 * x * a]), *inputs, actor, random))()
    gaps = slopes * (np.c_[np.full((3, 1), 0.5), np.tanh(means).repeat(4, 1), np.full((3, 4), -0.7)] - 0.5)
    np.testing.assert_allclose(penalty, special.logsumexp([gaps, 2 * gaps], axis=2).sum(axis=0), atol=1e-3)


def test_an_on_policy_agent_is_refused(tmp_path):
    log = corridor()
    with pytest.raises(ValueError, match="cannot learn from a log"):
        tfrl.Trainer(log, PPOAgent(log.time_step_spec(), log.action_spec()), tmp_path)


def test_a_log_that_shows_no_outcome_is_refused_except_for_cloning(tmp_path):
    log = tfrl.Log(
        {"x": np.arange(9.0), "action": np.arange(9) % 2, "reward": np.ones(9), "cut": np.ones(9)}, "x", timeout="cut"
    )
    with pytest.raises(ValueError, match="never shows what an action led to"):
        tfrl.LogFeed(log, small_agent(log))
    assert tfrl.LogFeed(log, cloning(log)).next_batch().action.shape == (256, 2)


def test_rows_that_often_repeat_are_known_only_in_their_own_log(tmp_path):
    ours, fresh = (learned.row_hashes(np.random.default_rng(seed).integers(3, size=(500, 2))) for seed in (0, 1))
    learned.remember(tmp_path, "log", ours[:, :400])
    assert learned.recognise(tmp_path, np.c_[ours, fresh], None).tolist() == [True] * 400 + [False] * 600
    assert not learned.recognise(tmp_path, fresh, None).any()


def test_new_rows_of_returning_users_are_kept_whatever_their_outcome(tmp_path):
    random = np.random.default_rng(0)
    users = random.normal(size=(500, 3))
    monday, tuesday = (learned.row_hashes(users, random.integers(2, size=500)) for _ in range(2))
    learned.remember(tmp_path, "log", monday)
    assert not learned.recognise(tmp_path, tuesday, None).any()
    assert learned.recognise(tmp_path, np.c_[monday, tuesday], None).tolist() == [True] * 500 + [False] * 500
    assert learned.recognise(tmp_path, monday[:, ::-2], None).all()


@pytest.mark.variant
def test_a_run_goes_on_online_from_its_offline_checkpoint(tmp_path, small_logs):
    bindings = [*small_logs("cql_cartpole"), "Run.threads=0", "Trainer.final_episodes=2"]
    offline = experiment.train(tmp_path / "offline", ["cql_cartpole"], bindings, steps=30)
    bindings += [f"Run.start_from='{tmp_path}/offline'", "Run.log=None"]
    bindings.remove(small_logs("cql_cartpole")[0])
    assert (
        experiment.train(tmp_path / "online", ["cql_cartpole"], bindings, steps=0)["return_mean"]
        == offline["return_mean"]
    )
    models = [tf.saved_model.load(tmp_path / name / "policy") for name in ("offline", "online")]
    np.testing.assert_equal(
        *(m.signatures["serving_default"](observation=tf.ones([1, 4]))["q_values"].numpy() for m in models)
    )
    assert experiment.train(tmp_path / "online", ["cql_cartpole"], bindings, steps=1020)["updates"] == 20
    assert experiment.evaluate(tmp_path / "online", 2, env="CartPole-v1")["episodes"] == 2


def test_by_default_a_log_s_later_mistakes_do_not_count_against_an_action(tmp_path):
    """Stopping at once pays 0.5. Going on three times pays 1, which the log's random play seldom does."""
    plays = [[0], [0], [0], [0], [1, 0], [1, 0], [1, 1, 0], [1, 1, 1]]
    rows = [
        (t, action, {(0,): 0.5, (1, 1, 1): 1}.get(tuple(play[: t + 1]), 0), t == len(play) - 1)
        for play in plays
        for t, action in enumerate(play)
    ]
    table = dict(zip(("step", "action", "reward", "done"), zip(*rows, strict=True), strict=True))
    log = tfrl.Log(table, "step", terminal="done", categorical="step")
    agent = small_agent(log, q_network=DiscreteMeanQFunction, target_update_period=50)
    with no_exports():
        tfrl.Trainer(log, agent, tmp_path, progress=False).run(1500)
    stop, go = agent.policy.serve(tf.constant([[1.0, 0, 0]]))["q_values"].numpy()[0]
    assert go > stop == pytest.approx(0.5, abs=0.05)  # Sums of three rewards would give 0.25 for going on.


def test_cloning_learns_from_truncated_rows_and_a_later_log_may_have_a_wider_range(tmp_path):
    def table(seed, spread):
        step, noise = np.arange(600) % 2, np.random.default_rng(seed).uniform(-spread, spread, 600)
        return {"step": step, "action": 10 + step + noise, "reward": noise + 1, "cut": step == 1}

    log = tfrl.Log(table(0, 0.2), "step", timeout="cut")
    tfrl.Trainer(log, cloning(log), tmp_path, progress=False).run(1500)
    assert tfrl.load_policy(tmp_path)({"step": 1.0}) == pytest.approx(11, abs=0.1)
    assert tfrl.estimate(table(1, 0.3), tmp_path, gamma=0.5)["episodes"] == 300


def test_an_environment_s_discrete_observation_is_a_category(tmp_path):
    env = GymnasiumEnvironment("FrozenLake-v1")
    state = np.random.default_rng(0).integers(15, size=1000)
    table = {"observation": state, "action": state * 7 % 4, "reward": state % 2, "done": np.arange(1000) % 5 == 4}
    pd.DataFrame(table).astype({"observation": float}).to_csv(tmp_path / "log.csv")
    log = tfrl.Log(tmp_path / "log.csv", terminal="done", like=env)
    assert log.observation_spec().shape == [15]
    tfrl.Trainer(log, cloning(log), tmp_path, eval_environment=env, final_episodes=2, progress=False).run(500)
    np.testing.assert_array_equal(tfrl.load_policy(tmp_path).serve(np.arange(16))["action"][:15], np.arange(15) * 7 % 4)
    result = tfrl.estimate(table, tmp_path, include_learned=True)
    assert result["fqe"]["value"] == pytest.approx(result["logged_fqe"]["value"])
