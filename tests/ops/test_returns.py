import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

from tfrl.ops import discount_reward, generalized_advantage_estimation

NAN = float("nan")


def by_definition(reward, lengths, gamma):
    out = np.zeros(np.shape(reward))
    for row, length in enumerate(lengths):
        for t in range(length):
            out[row, t] = np.dot(reward[row][t:length], gamma ** np.arange(length - t, dtype=float))
    return out


@pytest.mark.parametrize(
    ("reward", "lengths", "options", "expected"),
    [
        ([[3, 4, 5], [6, 7, NAN]], [3, 2], {"discount": 0.1}, [[3.45, 4.5, 5], [6.7, 7, 0]]),
        ([1, 1], [3, 5], {"discount": 0.1}, [[0.01, 0.1, 1, 0, 0], [1e-4, 1e-3, 0.01, 0.1, 1]]),
        ([[4, 4, 4]], None, {"normalize": True}, [[1.22474, 0, -1.22474]]),
        ([[1, 1], [1, 1]], [1, 2], {"normalize": True}, [[-0.70711, 0], [1.41421, -0.70711]]),
        ([[2], [3]], None, {"discount": 0.5}, [[2], [3]]),
        ([[7]], None, {"normalize": True}, [[0]]),
        ([[1, NAN], [NAN, NAN], [3, NAN]], [1, 0, 1], {"normalize": True}, [[-1, 0], [0, 0], [1, 0]]),
        ([NAN, 2], [0, 2], {"discount": 0}, [[0, 0], [0, 2]]),
    ],
)
def test_the_worked_values(compiled, reward, lengths, options, expected):
    arguments = [tf.constant(x) for x in (reward, lengths) if x is not None]
    for returns in (
        compiled(lambda *x: discount_reward(*x, **options))(*arguments),
        discount_reward(reward, lengths, **options),
    ):
        assert returns.dtype == tf.float32
        np.testing.assert_allclose(returns, expected, atol=1e-5)


@hypothesis.given(st.lists(st.integers(0, 19), min_size=1, max_size=7), st.floats(0, 1))
def test_any_lengths_match_the_definition(lengths, gamma):
    reward = np.random.default_rng(0).normal(size=(len(lengths), 19))
    returns = discount_reward(reward, np.array(lengths), gamma)
    assert returns.dtype == tf.float64
    np.testing.assert_allclose(returns, by_definition(reward, lengths, gamma), atol=1e-12)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("rank", [1, 2])
def test_shapes_may_be_unknown(jit, rank):
    signature = tf.TensorSpec([None] * rank), tf.TensorSpec([None], tf.int32)
    function = tf.function(lambda r, n: discount_reward(r, n, 0.5), input_signature=signature, jit_compile=jit)
    for lengths in ([3, 1], [2, 5, 4]):
        last = np.arange(max(lengths)) == np.array(lengths)[:, None] - 1
        reward = np.ones(len(lengths), "f") if rank == 1 else last.astype("f")
        np.testing.assert_allclose(function(reward, lengths), by_definition(last, lengths, 0.5))


@pytest.mark.parametrize("gamma", [1.0, 0.9999, 0.5])
def test_long_episodes_are_right(gamma):
    left = np.arange(100_000, 0, -1)
    expected = left if gamma == 1 else (1 - gamma**left) / (1 - gamma)
    np.testing.assert_allclose(discount_reward(np.full((1, 100_000), 0.1, "f"), None, gamma)[0], expected / 10, 1e-6)
    np.testing.assert_allclose(discount_reward([1], [100_000], gamma)[0], gamma ** (left - 1), 1e-6, 1e-30)


@pytest.mark.parametrize("normalize", [False, True])
def test_gradients_match_finite_differences_and_skip_the_padding(compiled, normalize):
    random, lengths = np.random.default_rng(0), [5, 2, 0]
    reward, mix, nudge = random.normal(size=(3, 3, 5))

    def total(reward, gamma):
        out, valid = by_definition(reward, lengths, gamma), np.arange(5) < np.array(lengths)[:, None]
        return np.sum(mix * valid * ((out - out[valid].mean()) / out[valid].std() if normalize else out))

    def gradients(reward, gamma):
        with tf.GradientTape() as tape:
            tape.watch([reward, gamma])
            value = tf.reduce_sum(mix * discount_reward(reward, lengths, gamma, normalize))
        return tape.gradient(value, [reward, gamma])

    reward[1, 3] = NAN
    to_reward, to_gamma = compiled(gradients)(tf.constant(reward), tf.constant(0.8, tf.float64))
    step = 1e-6
    assert np.sum(to_reward * nudge) == pytest.approx(
        (total(reward + step * nudge, 0.8) - total(reward, 0.8)) / step, 1e-4
    )
    assert to_gamma.numpy() == pytest.approx((total(reward, 0.8 + step) - total(reward, 0.8)) / step, 1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((1.0,), r"\[B\] or \[B,T\]"),
        ((np.ones((2, 3, 4)),), r"\[B\] or \[B,T\]"),
        (([1, 2],), "needs sequence_length"),
        (([1, 2], [1, -1]), "negative"),
        (([[1, 2]], [3]), "above"),
        (([[1, 2]], [1, 1]), "B = 1"),
        (([[1, 2]], [1.5]), "whole numbers"),
        (([[1, 2]], None, 1.5), "discount"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        discount_reward(*arguments)


def test_a_bad_length_is_an_error_in_a_graph_and_nan_under_xla():
    arguments = tf.ones([2, 3]), tf.constant([4, 1])
    with pytest.raises(tf.errors.InvalidArgumentError, match="above"):
        tf.function(discount_reward)(*arguments)
    np.testing.assert_equal(tf.function(discount_reward, jit_compile=True)(*arguments).numpy(), [[NAN] * 3, [1, 0, 0]])


def test_nothing_in_gives_nothing_out():
    assert discount_reward(np.ones((2, 0))).shape == discount_reward([1, 2], [0, 0], normalize=True).shape == (2, 0)


@pytest.mark.parametrize("time_major", [True, False])
def test_advantages_are_the_weighted_sum_of_n_step_errors(compiled, time_major):
    random, (steps, batch), lam = np.random.default_rng(0), (7, 3), 0.7
    values, rewards = random.normal(size=(steps + 1, batch)), random.normal(size=(steps, batch))
    discounts, valid = np.full((steps, batch), 0.9), np.ones((steps, batch), bool)
    discounts[2, 0], valid[3, 0], valid[4, 1] = 0, False, False  # A termination, and a truncation.
    errors, expected = rewards + discounts * values[1:] - values[:-1], np.zeros((steps, batch))
    for t, b in np.ndindex(steps, batch):
        for k in range(t, steps):
            expected[t, b] += valid[t : k + 1, b].all() * np.prod(lam * discounts[t:k, b]) * errors[k, b]

    def turned(x):
        return x if time_major else x.T

    arguments = turned(values[:-1]), values[-1], turned(discounts), turned(rewards), lam, time_major, turned(valid)
    np.testing.assert_allclose(compiled(generalized_advantage_estimation)(*arguments), turned(expected), atol=1e-12)


def test_advantages_have_the_right_gradients():
    inputs = np.random.default_rng(0).random((3, 4, 2))
    exact, numerical = tf.test.compute_gradient(
        lambda values, discounts, rewards: generalized_advantage_estimation(
            values, [1.0, 2.0], discounts, rewards, 0.7
        ),
        list(inputs),
    )
    np.testing.assert_allclose(exact, numerical, atol=1e-6)


def test_advantages_refuse_shapes_that_would_broadcast():
    with pytest.raises(ValueError, match="values and rewards must have the same"):
        generalized_advantage_estimation(np.ones((3, 3)), np.ones(3), np.ones((3, 3)), np.ones((3, 1)))
    with pytest.raises(ValueError, match="final_value must be"):
        generalized_advantage_estimation(np.ones((3, 2)), np.ones(3), np.ones((3, 2)), np.ones((3, 2)))
