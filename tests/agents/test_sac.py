import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import EXPERIENCE, snapshot
from tfrl import specs
from tfrl.agents import SacAgent
from tfrl.augmentation import DrQPipeline
from tfrl.environments import CartPole
from tfrl.faults import Fault
from tfrl.networks import ContinuousMeanQFunction, ContinuousQRQFunction, VectorEncoder, VectorEncoderWithAction
from tfrl.specs import BoundedTensorSpec

STEP_SPEC, BOUNDS = specs.time_step_spec(tf.TensorSpec([6])), BoundedTensorSpec([2], tf.float32, [0, -2], [5, 1])
UNIT = np.random.default_rng(1).uniform(-1, 1, (8, 2, 2))
WINDOWS = EXPERIENCE._replace(action=tf.constant(UNIT * [2.5, 1.5] + [2.5, -0.5], tf.float32))
DATA, REAL_ROWS = tf.nest.map_structure(np.asarray, WINDOWS), [0, 1, 2, 4, 5, 6]
NOISE = np.random.default_rng(2).normal(size=(8, 2))


def quantile_head(encoder):
    return ContinuousQRQFunction(encoder, 3)


@pytest.mark.parametrize("head", [ContinuousMeanQFunction, quantile_head])
def test_an_update_matches_one_worked_in_numpy(compiled, head, monkeypatch):
    optimizers = [keras.optimizers.SGD(1.0) for _ in range(3)]
    actor = keras.layers.Dense(4, use_bias=False, kernel_initializer=keras.initializers.RandomNormal(0, 0.2, seed=0))
    options = {
        "hidden_units": (),
        "dropped_quantiles": 1,
        "gamma": 0.9,
        "initial_log_alpha": -1.0,
        "cloning_weight": 0.3,
    }
    agent = SacAgent(STEP_SPEC, BOUNDS, head, actor, *optimizers, **options)
    monkeypatch.setattr(agent._random, "normal", lambda shape: tf.constant(NOISE, tf.float32))
    layers = [actor, *agent.critics.heads]
    before = [layer.get_weights()[0].astype(float) for layer in layers]
    (x, after), quantiles = DATA.observation[REAL_ROWS].swapaxes(0, 1), head is quantile_head

    def draw(weights, x):
        mean, log_deviation = np.split(x @ weights, 2, axis=1)
        action = np.tanh(mean + np.exp(log_deviation) * NOISE[REAL_ROWS])
        density = np.exp(-(NOISE[REAL_ROWS] ** 2) / 2 - log_deviation) / np.sqrt(2 * np.pi) / (1 - action**2)
        return action, np.log(density).sum(axis=1, keepdims=True)

    def atoms(critics, x, action):
        return np.stack([np.hstack([x, action]) @ weights for weights in critics])  # [E,B,N]

    action, log_pi = draw(before[0], after)
    ahead = atoms(before[1:], after, action)
    ahead = np.sort(np.hstack(ahead))[:, :4] if quantiles else ahead.min(axis=0)
    y = DATA.reward[REAL_ROWS, :1] + 0.9 * DATA.discount[REAL_ROWS, :1] * (ahead - np.exp(-1) * log_pi)

    def losses(actor, *critics):
        u = y[:, :, None] - atoms(critics, x, UNIT[REAL_ROWS, 0])[:, :, None]
        huber = np.where(abs(u) < 1, u * u / 2, abs(u) - 0.5)
        pairs = abs(np.array([1, 3, 5]) / 6 - (u < 0)) * huber if quantiles else u * u
        action, log_pi = draw(actor, x)
        values = atoms(critics, x, action).mean(axis=2)
        value = values.mean(axis=0) if quantiles else values.min(axis=0)
        return np.array(
            [
                np.mean(np.exp(-1) * log_pi[:, 0] - value + 0.3 * np.sum((action - UNIT[REAL_ROWS, 0]) ** 2, axis=1)),
                pairs.sum(axis=(0, 3)).mean(),
            ]
        )

    extra = compiled(agent.train)(WINDOWS).extra
    np.testing.assert_allclose([extra["actor_loss"], extra["critic_loss"]], losses(*before), rtol=1e-4)
    for which, layer in enumerate(layers):
        for index in np.ndindex(before[which].shape):
            nudged = [weights.copy() for weights in before]
            nudged[which][index] += 1e-6
            slope = (losses(*nudged) - losses(*before))[min(which, 1)] / 1e-6
            assert (before[which] - layer.get_weights()[0])[index] == pytest.approx(slope, abs=2e-4)
    assert agent.log_alpha.numpy() == pytest.approx(-1 - (2 - draw(before[0], x)[1].mean()), abs=1e-4)


def test_only_the_critics_train_the_shared_encoder():
    def encoder_after_an_update(actor_rate, critic_rate):
        optimizers = keras.optimizers.SGD(actor_rate), keras.optimizers.SGD(critic_rate)
        agent = SacAgent(
            STEP_SPEC, BOUNDS, quantile_head, None, *optimizers, encoder=VectorEncoder((5,)), hidden_units=(4,)
        )
        agent.train(WINDOWS)
        assert any(variable is agent.encoder.weights[0].value for variable in agent.policy.variables.values())
        return agent.encoder.get_weights()[0].tolist()

    assert encoder_after_an_update(0.0, 0.0) == encoder_after_an_update(1.0, 0.0) != encoder_after_an_update(0.0, 1.0)


def test_acting_sees_no_augmentation():
    agent = SacAgent(STEP_SPEC, BOUNDS, augmentation=DrQPipeline(["single_amplitude_scaling"], 2), hidden_units=(4,))
    before = snapshot(agent)
    assert agent.policy.serve(tf.ones([2, 6]))["action"].numpy().std(axis=0).max() == 0
    np.testing.assert_equal(snapshot(agent), before)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"action_spec": CartPole().action_spec()}, "needs one array of floats"),
        ({"action_spec": BoundedTensorSpec([1], tf.float32, 0, np.inf)}, "needs finite bounds"),
        ({"critic_network": quantile_head, "dropped_quantiles": 3}, "below each critic's 3"),
        ({"critic_network": quantile_head(VectorEncoderWithAction())}, "got one head"),
        ({"critic_network": [keras.layers.Dense(1)]}, "each critic must be"),
        ({"actor_network": keras.layers.Dense(2)}, r"must give \[B,4\]"),
        ({"augmentation": DrQPipeline(["random_shift"])}, "random_shift needs channels-last images"),
        ({"augmentation": ["random_shift"]}, "must be a pipeline"),
        (dict.fromkeys(["actor_optimizer", "critic_optimizer"], keras.optimizers.SGD()), "already trains"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        SacAgent(STEP_SPEC, **{"action_spec": BOUNDS} | options)


def test_critics_may_share_a_functional_encoder_with_a_bfloat16_penalty():
    inputs = [keras.Input([6]), keras.Input([2])]
    layer = keras.layers.Dense(4, activity_regularizer="l2", dtype="mixed_bfloat16")
    encoder = keras.Model(inputs, layer(keras.layers.concatenate(inputs)))
    agent, before = (
        SacAgent(STEP_SPEC, BOUNDS, [ContinuousMeanQFunction(encoder) for _ in range(2)]),
        layer.kernel.numpy(),
    )
    agent.train(WINDOWS)
    assert np.abs(layer.kernel.numpy() - before).max() == pytest.approx(1e-3, 0.01)  # One step of Adam.


def test_beside_a_user_s_actor_on_images_the_critics_still_convolve():
    actor = keras.Sequential([keras.layers.Rescaling(0.01), keras.layers.Flatten(), keras.layers.Dense(4)])
    agent = SacAgent(specs.time_step_spec(tf.TensorSpec([36, 36, 1], tf.uint8)), BOUNDS, actor_network=actor)
    assert agent.critics.heads[0].weights[0].shape == (8, 8, 1, 32)


def test_a_batch_with_a_nan_raises_and_leaves_none_behind():
    agent = SacAgent(STEP_SPEC, BOUNDS, hidden_units=())
    with pytest.raises(Fault, match="NaN"):
        tfrl.function(agent.train)(WINDOWS._replace(observation=WINDOWS.observation * np.nan))
    assert all(np.isfinite(value).all() for value in snapshot(agent).values())
