import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from tfrl import Trajectory
from tfrl.data import to_n_step_transition


def window(step_types, rewards, discounts, next_step_types=None):
    """One window, whose observations count up from 0."""
    count, after = np.arange(len(rewards)), next_step_types or [*step_types[1:], 1]
    fields = (
        np.int32(step_types),
        count[:, None],
        count,
        (),
        np.int32(after),
        np.float32(rewards),
        np.float32(discounts),
    )
    return tf.nest.map_structure(lambda x: tf.constant(x[None]), Trajectory(*fields))


@pytest.mark.parametrize(("last_discount", "target"), [(1, 4.0), (0, 1.5)], ids=["truncated", "terminated"])
def test_the_worked_values(compiled, last_discount, target):
    got = compiled(to_n_step_transition)(window([0, 1, 2, 0], [1, 1, 0, 7], [1, last_discount, 1, 1]), 0.5)
    assert got.reward + got.discount * 10 == target
    assert (got.next_observation, got.weight) == (2, 1)


@given(st.lists(st.tuples(st.integers(1, 5), st.booleans()), min_size=4, max_size=4), st.integers(1, 4))
def test_windows_over_any_episodes_match_sums_within_each(episodes, n):
    rows, expected = [], []
    for length, terminates in episodes:
        start, rewards = len(rows), [len(rows) + t + 1.0 for t in range(length)]
        for t in range(length):
            rows.append((min(t, 1), rewards[t], float(not (terminates and t == length - 1))))
            m = min(n, length - t)
            discount = 0 if terminates and t + m == length else 0.9**m
            expected.append((1, sum(0.9**k * rewards[t + k] for k in range(m)), discount, start + t + m))
        rows.append((2, 0, 1))
        expected.append(None)
    whole, starts = window(*zip(*rows, strict=True)), np.arange(len(rows) - n)
    got = to_n_step_transition(
        tf.nest.map_structure(lambda x: tf.gather(x[0], starts[:, None] + np.arange(n + 1)), whole), 0.9
    )
    for row in starts:
        if expected[row] is None:
            assert got.weight[row] == 0
        else:
            fields = got.weight, got.reward, got.discount, got.next_observation[:, 0]
            np.testing.assert_allclose([field[row] for field in fields], expected[row], rtol=1e-5)


def test_a_reset_from_outside_invents_no_transition():
    assert to_n_step_transition(window([1, 0, 1], [1, 2, 3], [1, 1, 1], [1, 1, 1]), 0.5).weight == 0
    cut = to_n_step_transition(window([1, 1, 0], [1, 2, 3], [1, 1, 1], [1, 1, 1]), 0.5)
    assert (cut.reward, cut.discount, cut.next_observation, cut.weight) == (1, 0.5, 1, 1)


def test_one_step_episodes_with_no_boundary_steps_are_usable():
    got = to_n_step_transition(window([0, 0, 0], [1, 2, 3], [0, 0, 0], [2, 2, 2]), 0.5)
    assert (got.reward, got.discount, got.weight) == (1, 0, 1)


def test_a_window_of_one_step_is_refused():
    with pytest.raises(ValueError, match="T at least 2"):
        to_n_step_transition(window([0], [1], [1]), 0.5)


def test_a_long_window_makes_no_larger_a_program():
    def size(n):
        steps = window([1] * (n + 1), [1] * (n + 1), [1] * (n + 1))
        return len(tf.function(to_n_step_transition).get_concrete_function(steps, 0.5).graph.get_operations())

    assert size(200) == size(3)
