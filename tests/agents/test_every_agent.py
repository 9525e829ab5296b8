"""Each control agent, through training, stopping, resuming and export."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import no_exports, run_again, snapshot, with_variants
from tfrl.agents import DqnAgent, PPOAgent, SacAgent, SimpleAC, SimpleQ
from tfrl.augmentation import DrQPipeline
from tfrl.environments import ActionRepeat, CartPole, FrameStack, Pendulum, PixelPendulum
from tfrl.networks import ContinuousQRQFunction, DiscreteQRQFunction, PixelEncoder, VectorEncoder
from tfrl.trajectories import restart

REPLAY, ROLLOUT = (
    (tfrl.ReplayFeed, {"capacity": 200, "batch_size": 8, "warmup_steps": 40}),
    (tfrl.RolloutFeed, {"length": 11}),
)


def with_dropout():
    return keras.Sequential([keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)])


def pixels(**options):
    return FrameStack(ActionRepeat(PixelPendulum(size=12, **options)), 3)


def drq():
    networks = {
        "critic_network": ContinuousQRQFunction,
        "encoder": PixelEncoder([(4, 3, 2)], (8,)),
        "hidden_units": (8,),
    }
    return networks | {"augmentation": DrQPipeline(["random_shift"], 2), "n_step_update": 2}


def dueling():
    return {
        "q_network": lambda encoder, n: DiscreteQRQFunction(encoder, n, 3, dueling=True),
        "encoder": VectorEncoder((8,)),
        "augmentation": DrQPipeline(["multiple_amplitude_scaling"], 2),
    }


CASES = {
    "drq": (pixels, SacAgent, drq, REPLAY),
    "dueling, prioritised": (CartPole, DqnAgent, dueling, (REPLAY[0], REPLAY[1] | {"priority_exponent": 0.5})),
    "simple_q": (CartPole, SimpleQ, lambda: {"encoder": VectorEncoder((8,)), "exploration_end_batches": 200}, REPLAY),
    "simple_ac": (CartPole, SimpleAC, dict, ROLLOUT),
    "ppo": (CartPole, PPOAgent, lambda: {"encoder": with_dropout()}, ROLLOUT),
    "ppo, continuous": (Pendulum, PPOAgent, lambda: {"hidden_units": (8,)}, ROLLOUT),
}


def trainer(case, root):
    world, kind, options, (feed, feed_options) = CASES[case]
    keras.utils.set_random_seed(0)
    env = world(batch_size=3, time_limit=25)
    agent = kind(env.time_step_spec(), env.action_spec(), **options())
    quiet = {"log_interval": 50, "eval_interval": None, "eval_episodes": 2, "final_episodes": 2, "progress": False}
    return tfrl.Trainer(env, agent, root, feed=feed(env, agent, **feed_options), **quiet)


@pytest.mark.parametrize("case", with_variants(CASES, "simple_q", "simple_ac", "ppo, continuous", "drq"))
def test_it_resumes_exactly_and_its_export_acts_as_its_policy(case, tmp_path):
    whole, halves = tmp_path / "whole", tmp_path / "halves"
    unbroken, second = trainer(case, whole), trainer(case, halves)
    with no_exports():
        assert unbroken.run(300)["mode"] == "xla"
        expected, updates = snapshot(unbroken), run_again(unbroken, halves, 130)["updates"]
    assert 0 < updates < second.run(300)["updates"]
    np.testing.assert_equal(snapshot(second), expected)
    assert (whole / "metrics.csv").read_text() == (halves / "metrics.csv").read_text()

    policy = second.loop.agent.policy
    spec = policy.time_step_spec.observation
    observation = tf.cast(np.random.default_rng(0).normal(0, 3, (37, *spec.shape)), spec.dtype)
    served = tf.saved_model.load(halves / "policy").signatures["serving_default"](observation=observation)["action"]
    np.testing.assert_allclose(served, policy.action(restart(observation)).action, atol=1e-6)
    assert len(np.unique(served)) > 1
