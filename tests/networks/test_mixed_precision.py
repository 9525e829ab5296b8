"""Left alone, XLA fuses such networks into the mean of their quantiles, and gives wrong numbers."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tfrl
from tfrl import bfloat16
from tfrl.agents import DqnAgent
from tfrl.environments import CartPole
from tfrl.evaluation import Rollouts
from tfrl.execution import Compiler
from tfrl.networks import DiscreteQRQFunction, PixelEncoder, VectorEncoder
from tfrl.ops import products
from tfrl.seeding import derive_seed
from tfrl.training.export import load_export, score_export

ENCODERS = {
    "tfrl's": lambda: VectorEncoder((64, 64)),
    "normalised": lambda: VectorEncoder((64, 64), layer_norm=True),
    "Keras'": lambda: keras.Sequential([keras.layers.Dense(64, "relu") for _ in range(2)]),
}


@pytest.fixture(autouse=True)
def mixed(monkeypatch):
    monkeypatch.setattr(products, "_MAY_HAVE_BFLOAT16", True)
    keras.config.set_dtype_policy("mixed_bfloat16")
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_compiled_head_gives_the_eager_values(encoder):
    head, x = DiscreteQRQFunction(ENCODERS[encoder](), 2), tf.random.normal([256, 4])
    head.build_for(x)
    compiled = Compiler("xla").step(lambda x: head(x).q_value, tf.TensorSpec.from_tensor(x))
    np.testing.assert_allclose(compiled(x), head(x).q_value, atol=0.02)


def own_network():
    """With a sum inside it, out of reach of anything that tfrl could put around it."""
    layers = [keras.layers.Dense(64, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(64, dtype="float32")]
    model, x = keras.Sequential(layers), tf.random.normal([256, 4])
    model(x)
    return lambda x: tf.reduce_mean(tf.reshape(model(x), [256, 2, 32]), -1), x


def test_a_users_own_network_gives_the_eager_values_under_xla():
    network, x = own_network()
    compiled = Compiler("xla").step(network, tf.TensorSpec.from_tensor(x))
    np.testing.assert_allclose(compiled(x), network(x), atol=0.02)


def test_making_an_agent_protects_a_users_own_jit_compile():
    env, (network, x) = CartPole(), own_network()
    DqnAgent(env.time_step_spec(), env.action_spec())
    np.testing.assert_allclose(tf.function(network, jit_compile=True)(x), network(x), atol=0.02)


def test_once_xla_has_read_its_flags_bfloat16_stays_out_of_it(monkeypatch):
    monkeypatch.setattr(bfloat16, "keep_sums_apart", lambda: None)
    (network, x), compiler = own_network(), Compiler()
    np.testing.assert_allclose(compiler.step(network, tf.TensorSpec.from_tensor(x))(x), network(x), atol=0.02)
    assert compiler.mode == "graph"
    with pytest.raises(ValueError, match=r"already started without .*-reduce"):
        Compiler("xla").step(network, tf.TensorSpec.from_tensor(x))


def gradients_of(encoder, x):
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(tf.cast(encoder(x, training=True), tf.float32))
    return tape.gradient(total, encoder.trainable_variables)


def test_outside_xla_the_gradients_of_tfrl_s_layers_are_those_of_float32():
    x = tf.random.uniform([2048, 5, 7, 2])
    coarse, fine = (PixelEncoder([(4, 3, 1)], (6,), activation=None, dtype=d) for d in ("mixed_bfloat16", "float32"))
    coarse.build(x.shape), fine.build(x.shape)
    coarse.set_weights(fine.get_weights())
    for found, expected in zip(gradients_of(coarse, x), gradients_of(fine, x), strict=True):
        assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)


def test_once_xla_has_read_its_flags_keras_layers_cannot_train_in_bfloat16(monkeypatch):
    monkeypatch.setattr(bfloat16, "keep_sums_apart", lambda: None)
    encoder, x = ENCODERS["Keras'"](), tf.zeros([3, 4])
    encoder(x)
    with pytest.raises(ValueError, match=r"-reduce.*XLA_FLAGS"):
        Compiler().step(lambda: gradients_of(encoder, x))


def test_float32_leaves_the_flag_alone():
    keras.config.set_dtype_policy("float32")
    env, (network, x) = CartPole(), own_network()
    DqnAgent(env.time_step_spec(), env.action_spec())
    Compiler("xla").step(network, tf.TensorSpec.from_tensor(x))
    assert bfloat16.FLAG not in os.environ["XLA_FLAGS"]


@pytest.mark.parametrize("encoder", ["normalised", "Keras'"])
def test_it_converts_to_litert_and_stays_in_mixed_precision(tmp_path, encoder):
    env, x = CartPole(), np.random.default_rng(0).normal(size=(200, 4)).astype("f")
    agent = DqnAgent(env.time_step_spec(), env.action_spec(), encoder=ENCODERS[encoder]())
    tfrl.export_litert(agent.policy, path := tmp_path / "policy.tflite")
    served = Interpreter(str(path)).get_signature_runner()(observation=x)["action"]
    assert 0 < served.mean() < 1
    assert np.mean(served == agent.policy.serve(x)["action"]) > 0.97
    assert agent.q_network.encoder(x).dtype == tf.bfloat16


def test_an_export_scores_what_it_does_when_called_from_python(tmp_path):
    env = CartPole(batch_size=64)
    tfrl.export_policy(
        DqnAgent(env.time_step_spec(), env.action_spec(), encoder=VectorEncoder((64, 64))).policy, tmp_path
    )
    expected = Rollouts(env, load_export(tmp_path)[2]).score(128, derive_seed(0, "export"))
    assert score_export(tmp_path, env, 128, 0) == pytest.approx(expected, rel=0.01)  # XLA rounds less often.
