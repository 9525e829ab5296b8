import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import special

import tfrl
from tests.worlds import Counter, snapshot, trained
from tfrl import ReplayFeed, RolloutFeed, Trajectory
from tfrl.agents import PPOAgent
from tfrl.drivers import DynamicStepDriver
from tfrl.environments import Acrobot, CartPole, GymnasiumEnvironment
from tfrl.faults import Fault
from tfrl.networks import PixelEncoder
from tfrl.policies.actor import SampleInfo
from tfrl.specs import BoundedTensorSpec, time_step_spec

RANDOM = np.random.default_rng(0)
# One member is truncated after its second step, and the other terminates after its first.
STEP_TYPE = np.array([[0, 1, 2, 0, 1], [1, 2, 0, 1, 1]], np.int32)
X, ACTION = RANDOM.normal(size=(2, 5, 6)).astype("f"), RANDOM.integers(0, 3, (2, 5))
REWARD, OLD = RANDOM.normal(size=(2, 5)).astype("f"), np.log(RANDOM.uniform(0.1, 0.6, (2, 5))).astype("f")
DISCOUNT = np.float32([[1, 1, 1, 1, 1], [0, 1, 1, 1, 1]])
ROLLOUT = tf.nest.map_structure(
    tf.constant, Trajectory(STEP_TYPE, X, ACTION, SampleInfo(ACTION, OLD), np.roll(STEP_TYPE, -1, 1), REWARD, DISCOUNT)
)


def linear_agent(**options):
    env, (actor, critic) = Acrobot(), (keras.layers.Dense(n, use_bias=False) for n in (3, 1))
    options = {"num_epochs": 1, "num_minibatches": 1, "gradient_clipping": None, "discount_factor": 0.9} | options
    return PPOAgent(env.time_step_spec(), env.action_spec(), keras.optimizers.SGD(0.1), actor, critic, **options)


def test_an_update_matches_one_worked_in_numpy(compiled):
    agent = linear_agent(entropy_regularization=0.3, lambda_value=0.5)
    actor, critic = (weight.astype(float) for weight in agent.model.get_weights())
    value = (X @ critic)[..., 0]
    d = REWARD[:, :4] + 0.9 * DISCOUNT[:, :4] * value[:, 1:] - value[:, :4]
    real = [0, 0, 0, 1, 1, 1], [0, 1, 3, 0, 2, 3]
    advantage = np.array([d[0, 0] + 0.45 * d[0, 1], d[0, 1], d[0, 3], d[1, 0], d[1, 2] + 0.45 * d[1, 3], d[1, 3]])
    target, advantage = ((x - x.mean()) / x.std() for x in (advantage + value[real], advantage))

    def loss(actor, critic):
        pi = special.softmax(X[real] @ actor, axis=1)
        ratio = pi[range(6), ACTION[real]] / np.exp(OLD[real])
        gain = np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage)
        return np.mean(-gain + 0.5 * ((X[real] @ critic)[:, 0] - target) ** 2 - 0.3 * special.entr(pi).sum(axis=1))

    info = compiled(agent.train)(ROLLOUT)
    assert info.loss.numpy() == pytest.approx(loss(actor, critic), 1e-4)
    assert info.extra["clip_fraction"] > 0
    for which, new in enumerate(agent.model.get_weights()):
        for index in np.ndindex(new.shape):
            nudged = [actor.copy(), critic.copy()]
            nudged[which][index] += 1e-6
            slope = (loss(*nudged) - loss(actor, critic)) / 1e-6
            assert (nudged[which] - new)[index] == pytest.approx(0.1 * slope, abs=1e-4)
    np.testing.assert_allclose(agent.normalizer.parts[0].mean, X[real].mean(axis=0), atol=1e-6)


def test_each_epoch_sees_every_real_step_once_in_a_new_order(monkeypatch):
    agent, seen = linear_agent(num_epochs=2, num_minibatches=3), []
    loss = agent.loss
    monkeypatch.setattr(
        agent, "loss", lambda rows, **kw: (seen.extend(rows.observation[rows.weight > 0][:, 0]), loss(rows))[1]
    )
    agent.train(ROLLOUT)
    first, second = np.reshape(seen, (2, 6)).tolist()
    assert sorted(first) == sorted(second) == sorted(X[:, :4, 0][STEP_TYPE[:, :4] != 2])
    assert first != second
    assert agent.train_step_counter == 6


def test_the_environment_gets_a_clipped_action_the_rollout_keeps_the_draw_and_the_ratio_begins_at_1():
    class Steered(Counter):
        action_space = type(Counter.observation_space)(-0.2, 0.2, (1,))

    world = Steered(length=100)
    env = GymnasiumEnvironment(lambda: world)
    actor = keras.layers.Dense(1, kernel_initializer="zeros", bias_initializer=keras.initializers.Constant(4.5))
    agent = PPOAgent(env.time_step_spec(), env.action_spec(), actor_net=actor, num_epochs=1, num_minibatches=1)
    agent.distribution.log_deviation.assign([-6.0])
    feed = RolloutFeed(env, agent, length=5)
    for _ in range(2):  # The normaliser has moved before the second.
        DynamicStepDriver(env, agent.collect_policy, [feed.add_batch], num_steps=5).run()
        rollout = feed.next_batch()
        np.testing.assert_allclose(rollout.policy_info.sample[0, :5], 0.9, atol=0.01)
        extra = agent.train(rollout).extra
        assert (extra["kl"].numpy(), extra["clip_fraction"].numpy()) == (pytest.approx(0, abs=1e-7), 0)
    np.testing.assert_equal(np.array(world.actions), np.full((10, 1), 0.2, "f"))


def test_the_ratio_begins_at_1_in_every_rollout_and_evaluation_moves_nothing():
    env = CartPole(batch_size=3)
    agent = PPOAgent(
        env.time_step_spec(), env.action_spec(), keras.optimizers.Adam(0.05), num_epochs=1, num_minibatches=1
    )
    figures = trained(env, agent, 600, RolloutFeed(env, agent, length=20)).figures()
    assert (figures["updates"], figures["kl"]) == (10, pytest.approx(0, abs=1e-7))
    before = snapshot(agent)
    DynamicStepDriver(env, agent.policy, num_steps=9).run()
    np.testing.assert_equal(snapshot(agent), before)


def test_a_learning_rate_schedule_counts_minibatches():
    agent = linear_agent(num_minibatches=2)
    schedule = keras.optimizers.schedules.PiecewiseConstantDecay([3], [0.1, 0.0])
    agent = PPOAgent(
        agent.time_step_spec, agent.action_spec, keras.optimizers.SGD(schedule), num_epochs=1, num_minibatches=2
    )
    weights = [(agent.train(ROLLOUT), agent.model.get_weights()[0].tolist())[1] for _ in range(3)]
    assert weights[0] != weights[1] == weights[2]


def test_images_get_one_shared_encoder():
    agent = PPOAgent(time_step_spec(tf.TensorSpec([36, 36, 1], tf.uint8)), BoundedTensorSpec([], tf.int32, 0, 3))
    assert isinstance(agent.model.encoder, PixelEncoder)
    assert len(agent.model.trainable_variables) == 12


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_epochs": 0}, "num_epochs"),
        ({"lambda_value": 2}, "lambda_value"),
        ({"actor_net": keras.layers.Dense(5)}, r"actor must give \[B,2\]"),
        ({"value_net": keras.layers.Dense}, "value_net must be a Keras layer"),
        ({"optimizer": keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD())}, "does not scale losses"),
        ({"optimizer": keras.optimizers.Adam}, "with parentheses"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    env = CartPole()
    with pytest.raises(ValueError, match=cause):
        PPOAgent(env.time_step_spec(), env.action_spec(), **options)


def test_the_ratio_is_that_of_the_policy_that_acted_despite_dropout_and_a_replay_is_refused():
    env, actor = CartPole(batch_size=3), keras.Sequential([keras.layers.Dropout(0.5), keras.layers.Dense(2)])
    agent = PPOAgent(env.time_step_spec(), env.action_spec(), keras.optimizers.SGD(0.0), actor)
    assert trained(env, agent, 100, RolloutFeed(env, agent, length=20)).figures()["kl"] == pytest.approx(0, abs=1e-7)
    with pytest.raises(ValueError, match="cannot use a ReplayFeed"):
        ReplayFeed(env, agent)


@pytest.mark.parametrize("field", ["reward", "observation"])
def test_a_rollout_with_a_nan_raises_and_leaves_none_behind(field):
    train = tfrl.function((agent := linear_agent()).train)
    with pytest.raises(Fault, match="NaN"):
        train(ROLLOUT._replace(**{field: getattr(ROLLOUT, field) * np.nan}))
    assert all(np.isfinite(value).all() for value in snapshot(agent).values())
