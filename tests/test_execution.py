import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import PYTHON_WORLD_MODE, TWO_ACTIONS, Counter, Probe, small_agent, small_trainer, snapshot
from tfrl import RolloutFeed
from tfrl.agents import PPOAgent
from tfrl.environments import CartPole, CompiledEnvironment, GymnasiumEnvironment
from tfrl.execution import Compiler
from tfrl.networks import PixelEncoder


class Static(CompiledEnvironment):
    def __init__(self):
        super().__init__(tf.TensorSpec([6, 7, 2], tf.uint8), TWO_ACTIONS, time_limit=5)

    def initial_state(self, random):
        return tf.cast(random.integers([self.batch_size, 6, 7, 2], 256), tf.uint8)

    def transition(self, state, action, random):
        return self.initial_state(random), tf.cast(action, tf.float32), action < 0


def keras_convolutions():
    return keras.Sequential([keras.layers.Rescaling(0.01), keras.layers.Conv2D(3, 2), keras.layers.Flatten()])


def poisson(coin, steps, action):
    return tf.random.stateless_poisson(coin.shape, [1, 2], lam=1 + coin, dtype=tf.float32)


def in_python(coin, steps, action):
    return tf.ensure_shape(tf.numpy_function(lambda coin: 2 * coin, [coin], tf.float32), coin.shape)


@pytest.mark.parametrize(
    ("make_env", "options", "mode", "reason"),
    [
        (CartPole, {}, "xla", "one XLA program"),
        (Static, {"encoder": PixelEncoder([(3, 2, 1)], [4])}, "xla", "one XLA program"),
        (Static, {"encoder": keras_convolutions()}, "graph", "convolutions"),
        (lambda: Probe(poisson), {}, "graph", "no kernel for StatelessRandomPoisson"),
        (lambda: GymnasiumEnvironment(Counter), {}, PYTHON_WORLD_MODE, "XLA"),
        (lambda: Probe(in_python), {}, "python", "calls out to Python"),
    ],
)
def test_the_mode_follows_from_what_the_loop_holds(tmp_path, make_env, options, mode, reason):
    if reason == "convolutions" and tf.config.list_physical_devices("GPU"):
        pytest.skip("a GPU runs convolutions inside the XLA loop")
    env, compiler = make_env(), Compiler()
    loop = small_trainer(tmp_path, env, small_agent(env, **options)).loop
    chunk = loop.compile(compiler)
    chunk(tf.constant(50, tf.int64))
    reached = snapshot(loop)
    chunk(tf.constant(0, tf.int64))  # This is how a trainer has it compiled.
    np.testing.assert_equal(snapshot(loop), reached)
    assert compiler.mode == mode
    assert reason in compiler.reason
    assert loop.figures()["updates"] == 10


def test_a_mode_that_is_impossible_or_unknown_is_refused_before_anything_is_written(tmp_path):
    with pytest.raises(ValueError, match=r"'xla' is not possible.*Python"):
        small_trainer(tmp_path / "run", Probe(in_python), mode="xla").run(1)
    with pytest.raises(ValueError, match="mode must be one of"):
        small_trainer(tmp_path / "run", mode="fast").run(1)
    assert not any(tmp_path.iterdir())


@pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="only a CPU is slow at this")
def test_a_step_with_its_own_loop_over_keras_convolutions_stays_out_of_xla():
    env, compiler = Static(), Compiler()
    agent = PPOAgent(env.time_step_spec(), env.action_spec(), encoder=keras_convolutions())
    feed = RolloutFeed(env, agent)
    compiler.step(lambda: feed.teach(agent))
    assert compiler.mode == "graph"
