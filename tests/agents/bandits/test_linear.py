import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

import tfrl
from tests.worlds import bandit, python, ridge_weights, with_variants
from tfrl.agents.bandits import ChangePointLinearAgent, LinearThompsonSamplingAgent, LinearUCBAgent, NeuralLinearAgent
from tfrl.trajectories import restart

pytestmark = pytest.mark.long_runs

RANDOM = np.random.default_rng(0)


def rows(size, features=3, arms=4):
    return np.float32(RANDOM.normal(size=(size, features))), RANDOM.integers(arms, size=size), RANDOM.normal(size=size)


def oracle(batches, contexts, gamma=1.0, ridge=1.0, arms=4):
    """Each arm's mean and standard deviation at `contexts`, by weighted least squares in float64."""
    x, arm, reward = (np.concatenate(part) for part in zip(*batches, strict=True))
    weight = np.concatenate([np.full(len(b[1]), gamma ** (len(batches) - 1 - n)) for n, b in enumerate(batches)])
    x, contexts = (np.column_stack([part, np.ones(len(part))]) for part in (x, contexts))
    spreads = []
    for a in range(arms):
        covariance = np.linalg.inv(x.T * weight * (arm == a) @ x + ridge * np.eye(x.shape[1]))
        spreads.append(np.sqrt(np.sum(contexts @ covariance * contexts, axis=1)))
    return contexts @ ridge_weights(x, arm, reward, arms, weight, ridge).T, np.transpose(spreads)


@pytest.mark.parametrize("kind", [LinearUCBAgent, LinearThompsonSamplingAgent])
def test_the_model_and_the_choices_match_a_float64_oracle(kind, compiled):
    agent = bandit(kind, 3, 4, gamma=0.9, tikhonov_weight=2.0, alpha=1.5)
    batches, contexts = [rows(11) for _ in range(5)], rows(7)[0]
    learn = compiled(agent.learn)
    for batch in batches:
        learn(*map(tf.constant, batch))
    means, spreads = oracle(batches, contexts, gamma=0.9, ridge=2.0)
    np.testing.assert_allclose(agent.policy.predict(contexts)[0], means, atol=1e-10)
    np.testing.assert_allclose(agent.policy.predict(contexts)[1], spreads, rtol=1e-5)
    draws = 1 if kind is LinearUCBAgent else RANDOM.normal(size=(20_000, 1, 4))
    best = np.reshape(np.argmax(means + 1.5 * spreads * draws, axis=-1), (-1, 7))
    np.testing.assert_allclose(agent.policy.probabilities(contexts), np.eye(4)[best].mean(axis=0), atol=0.06)


@pytest.mark.parametrize("outer", [[3], [3, 1], [1, 3]])
def test_three_rows_of_the_shown_arm_give_it_a_mean_of_three_quarters(outer):
    agent, ones = bandit(LinearUCBAgent, 1, 2, add_bias=False), np.ones(outer, np.int32)
    agent.train(tfrl.Trajectory(0 * ones, ones[..., None], 0 * ones, (), 2 * ones, ones, 0 * ones))
    assert agent.policy.action(restart(tf.ones([1, 1]))).info.predicted_rewards_mean.numpy().tolist() == [[0.75, 0]]


def test_a_floor_of_a_tenth_on_four_arms_gives_the_worked_propensities():
    agent = bandit(LinearUCBAgent, 1, 4, alpha=0.0, exploration_floor=0.1)
    agent.learn([[1], [1]], [2, 0], [1, 0])
    np.testing.assert_allclose(agent.policy.probabilities([[1]]), [[0.025, 0.025, 0.925, 0.025]], rtol=1e-6)


@pytest.mark.variant
def test_rows_scored_today_are_learned_from_in_a_new_process_in_one_call_or_several(tmp_path):
    agent, (contexts, _, rewards) = bandit(LinearThompsonSamplingAgent, 3, 4), rows(30_000)
    actions = agent.policy.action(restart(contexts)).action.numpy()
    tfrl.save_state(agent, tmp_path / "model.h5")
    np.savez(tmp_path / "log.npz", contexts, actions, rewards)
    program = """
import numpy as np, tensorflow as tf, tfrl
spec = tfrl.specs.time_step_spec(tf.TensorSpec([3]))
agent = tfrl.agents.bandits.LinearThompsonSamplingAgent(spec, tfrl.specs.BoundedTensorSpec([], tf.int32, 0, 3))
tfrl.restore_state(agent, "model.h5")
for part in np.split(np.arange(30_000), [1, 7000, 7003]):
    agent.learn(*(column[part] for column in np.load("log.npz").values()))
tfrl.save_state(agent, "model.h5")
"""
    python("-c", program, cwd=tmp_path)
    later = bandit(LinearThompsonSamplingAgent, 3, 4)
    tfrl.restore_state(later, tmp_path / "model.h5")
    agent.learn(contexts, actions, rewards)
    for model in (agent, later):
        expected = oracle([(contexts, actions, rewards)], contexts[:9])[0]
        np.testing.assert_allclose(model.policy.predict(contexts[:9])[0], expected, atol=1e-10)


def test_an_arm_unplayed_for_10000_updates_returns_to_its_prior():
    agent, contexts = bandit(LinearUCBAgent, 3, 2, gamma=0.9, tikhonov_weight=4.0), rows(5)[0]
    prior = agent.policy.predict(contexts)
    agent.learn(*rows(50, arms=2))

    @tf.function(jit_compile=True)
    def play_arm_0():
        for _ in tf.range(10_000):
            agent.learn(tf.ones([1, 3]), tf.zeros([1], tf.int32), tf.ones([1]))

    play_arm_0()
    means, spreads = agent.policy.predict(contexts)
    np.testing.assert_allclose(means[:, 1], 1, atol=1e-6)  # The shared intercept, which explains all of arm 0's reward.
    np.testing.assert_allclose(spreads[:, 1], prior[1][:, 1], atol=1e-6)
    assert np.isfinite([means, spreads]).all()


@pytest.mark.parametrize("kind", with_variants([LinearUCBAgent], NeuralLinearAgent))
def test_the_rewards_origin_changes_no_choice(kind):
    (x, arm, reward), agents = rows(120), [bandit(kind, 3, 4) for _ in range(2)]
    for agent, origin in zip(agents, (0, -200), strict=True):
        agent.learn(x, arm, reward + origin)
    np.testing.assert_allclose(agents[0].policy.predict(x)[0] - 200, agents[1].policy.predict(x)[0], atol=0.01)


def test_thompson_sampling_over_many_arms_matches_plain_sampling():
    agent, batch, contexts = bandit(LinearThompsonSamplingAgent, 3, 90), rows(500, arms=90), rows(2)[0]
    agent.learn(*batch)
    means, spreads = oracle([batch], contexts, arms=90)
    best = np.argmax(means + spreads * RANDOM.normal(size=(5000, 1, 90)), axis=-1)
    found = agent.policy.probabilities(contexts).numpy()
    np.testing.assert_allclose(found, np.eye(90)[best].mean(axis=0), atol=0.04)
    np.testing.assert_allclose(found.sum(axis=1), 1, 1e-5)


@pytest.mark.parametrize("kind", [LinearUCBAgent, LinearThompsonSamplingAgent, ChangePointLinearAgent])
def test_arms_never_seen_are_scored_from_their_features_and_their_number_may_change(kind, tmp_path):
    agent = bandit(kind, {"context": tf.TensorSpec([1]), "per_arm": tf.TensorSpec([None, 2])}, 10)

    def observe(size, arms):
        observation = {"context": RANDOM.normal(size=(size, 1)), "per_arm": RANDOM.normal(size=(size, arms, 2))}
        return tf.nest.map_structure(np.float32, observation), observation["per_arm"] @ [2, -1] + observation["context"]

    for arms in (3, 5, 4):
        observation, means = observe(2000, arms)
        shown = RANDOM.integers(arms, size=2000)
        agent.learn(observation, shown, means[range(2000), shown])
    observation, means = observe(6, 9)
    tfrl.export_policy(agent.policy, tmp_path)
    served = tf.saved_model.load(tmp_path).signatures["serving_default"](**observation)
    np.testing.assert_allclose(served["predicted_rewards_mean"], means, atol=0.02)
    assert np.all(means[range(6), served["action"]] > means.max(axis=1) - 0.1)
    with pytest.raises(ValueError, match="out of range"):
        agent.learn(observation, [9] * 6, means[:, 0])
    with pytest.raises(ValueError, match=r"keys \['context', 'per_arm'\]; got \['context'\]"):
        agent.learn({"context": observation["context"]}, [0] * 6, means[:, 0])


def test_thompson_sampling_knows_that_arms_with_shared_weights_err_together():
    agent = bandit(LinearThompsonSamplingAgent, {"per_arm": tf.TensorSpec([2, 1])}, 2, add_bias=False)
    agent.learn({"per_arm": [[[1], [0]]]}, [0], [1])  # The weight is now N(½, ½).
    chances = agent.policy.probabilities({"per_arm": [[[5], [4.9]]]})
    assert chances[0, 0].numpy() == pytest.approx(stats.norm.cdf(0.5**0.5), abs=0.01)


def test_neural_linear_learns_what_no_line_can_on_a_user_s_encoder():
    keras.utils.set_random_seed(0)
    encoder = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.BatchNormalization(momentum=0.9)])
    agent = bandit(NeuralLinearAgent, 2, 2, encoder=encoder, optimizer=keras.optimizers.Adam(0.01), memory=700)
    for size in (900, 100, 100):
        x, arm, _ = rows(size, 2, 2)
        agent.learn(x, arm, (x[:, 0] * x[:, 1] > 0) == arm)
    x = rows(500, 2)[0]
    assert np.mean(agent.policy.action(restart(x)).action == (x[:, 0] * x[:, 1] > 0)) > 0.85


@pytest.mark.parametrize(
    ("spec", "options", "cause"),
    [
        (3, {"tikhonov_weight": 0}, "tikhonov_weight must be a number above 0"),
        (3, {"gamma": 1.1}, "gamma"),
        (3, {"alpha": -1}, "alpha"),
        (3, {"exploration_floor": 2}, "exploration_floor"),
        (5000, {}, "1 to 4,096 features"),
        ({"user": tf.TensorSpec([3])}, {}, "keys from context, per_arm, mask"),
        ({"mask": tf.TensorSpec([3])}, {}, r"mask must have shape \[A\] with A = 2"),
    ],
)
def test_bad_arguments_are_named(spec, options, cause):
    with pytest.raises(ValueError, match=cause):
        bandit(LinearUCBAgent, spec, 2, **options)


def test_many_arms_leave_room_for_fewer_features():
    with pytest.raises(ValueError, match="with 300 arms takes 1 to 945 features; got 2,006"):
        bandit(LinearUCBAgent, 2005, 300)


def test_an_encoder_that_is_nan_on_some_inputs_never_poisons_the_model():
    encoder = keras.Sequential([keras.layers.Lambda(tf.math.log), keras.layers.Dense(4)])
    agent, (x, arm, reward) = bandit(NeuralLinearAgent, 3, 4, encoder=encoder, refit_interval=8, memory=64), rows(8)
    agent.learn(np.abs(x), arm, reward)  # The refit must not encode the empty rows, which are 0.
    with pytest.raises(ValueError, match="a feature is NaN"):
        agent.learn(-np.abs(x), arm, reward)
    assert np.isfinite(agent.policy.predict(np.abs(x))[0]).all()


@pytest.mark.parametrize(("mask", "cause"), [((6, 3), "same number of rows"), ((4, 2), "number of rows or of arms")])
def test_the_parts_of_an_observation_must_agree(mask, cause):
    agent = bandit(LinearUCBAgent, {"per_arm": tf.TensorSpec([None, 2]), "mask": tf.TensorSpec([None])}, 5)
    with pytest.raises(ValueError, match=cause):
        agent.learn({"per_arm": np.ones((4, 3, 2)), "mask": np.ones(mask)}, [0] * 4, [1] * 4)
