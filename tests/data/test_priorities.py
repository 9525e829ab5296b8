import re

import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Counter, small_agent, trained
from tfrl import ReplayFeed
from tfrl.data import PrioritizedReplayBuffer
from tfrl.data.priorities import SumTree
from tfrl.environments import CartPole, GymnasiumEnvironment
from tfrl.execution import Compiler
from tfrl.seeding import RandomStream
from tfrl.specs import TensorSpec, time_step_spec, trajectory_spec, zeros
from tfrl.training.loop import TrainingLoop


@pytest.mark.parametrize("size", [1, 16, 17, 5000])
def test_rows_are_drawn_in_proportion_and_never_at_priority_0(compiled, size):
    tree, random, numbers = SumTree(size), RandomStream(0, "test"), np.random.default_rng(0)
    rows, expected = np.unique([0, size - 1, *numbers.integers(size, size=6)]), np.zeros(size)
    for scale in (1e12, 1):  # What was there before leaves no trace.
        expected[rows] = scale * numbers.random(len(rows))
        compiled(tree.set)(tf.constant(rows), tf.constant(expected[rows]))
    drawn, priorities = compiled(lambda: tree.sample(20_000, random))()
    np.testing.assert_equal(priorities.numpy(), expected[drawn])
    shares = np.bincount(drawn, minlength=size) / 20_000
    np.testing.assert_allclose(shares, expected / expected.sum(), atol=0.012)
    assert not shares[expected == 0].any()


def test_only_whole_windows_are_drawn_and_weights_undo_the_bias():
    spec = trajectory_spec(time_step_spec(TensorSpec([2])), TensorSpec([]))
    replay = PrioritizedReplayBuffer(spec, 2, capacity=16, frame_stack=2, num_steps=3, exponent=0.5)
    for t in range(11):
        stack = np.float32([[t - 1, t], [t + 99, t + 100]])
        replay.add_batch(zeros(spec, 2)._replace(observation=stack, step_type=[1, 1]))
    windows, rows, weights = replay.sample_by_priority(500, 1.0)
    first = windows.observation[:, 0, 1].numpy()
    assert set(first) == {4, 5, 6, 7, 8, 104, 105, 106, 107, 108}
    assert np.all(windows.observation - first[:, None, None] == [[-1, 0], [0, 1], [1, 2]])
    assert np.all(weights == 1)

    replay.update_priorities(rows, tf.where(first == 5, 81.0, 1.0))
    windows, _, weights = replay.sample_by_priority(5000, 1.0)
    favoured = windows.observation[:, 0, 1].numpy() == 5
    assert favoured.mean() == pytest.approx(0.5, abs=0.03)
    np.testing.assert_allclose(weights, np.where(favoured, 1 / 9, 1), rtol=1e-5)


def test_the_feed_writes_errors_back_and_clips_only_the_rewards_that_are_learned():
    env = GymnasiumEnvironment(lambda: Counter(name=1))
    agent = small_agent(env)
    feed = ReplayFeed(env, agent, capacity=64, warmup_steps=20, priority_exponent=0.5, reward_limit=1.0)
    assert trained(env, agent, 40, feed).figures()["train_return"] == 36
    windows, _, weights = feed.replay.sample_by_priority(200, 1.0)
    assert np.max(windows.reward) == 1
    assert len(np.unique(weights)) > 2
    assert not np.any(windows.is_boundary()[:10, 0])


def test_the_compiled_loop_copies_nothing_as_large_as_the_replay():
    agent = small_agent(env := CartPole())
    feed = ReplayFeed(env, agent, capacity=16 * 7008, priority_exponent=0.5)
    loop = TrainingLoop(env, agent, feed, ())
    chunk = loop.compile(Compiler())
    whole = tf.function(lambda stop: chunk(stop), jit_compile=True)
    program = whole.experimental_get_compiler_ir(tf.constant(0, tf.int64))(stage="optimized_hlo")
    assert "f64[112128]" in program
    assert not re.findall(r"\w+\[(?:112128|7008)\b\S* copy\(", program)
