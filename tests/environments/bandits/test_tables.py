"""The worlds that are given as tables: Bernoulli means, and labelled rows."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_probability import distributions as tfd

from tfrl.environments.bandits import ClassificationBanditEnvironment, PiecewiseBernoulliEnvironment

ROWS, LABELS = np.float32([[0, 9], [1, 9], [2, 9], [1, 8]]), [0, 1, 2, 1]  # The first feature gives the label away.


def test_bernoulli_means_go_round_their_table(compiled):
    env = PiecewiseBernoulliEnvironment([[0.1, 0.9, 0], [1, 0.4, 0]], [4000, 8000], batch_size=4000)
    step = compiled(env.step)
    paid = [step(tf.ones([4000], tf.int32)).reward.numpy() for _ in range(5)]
    assert set(np.ravel(paid)) == {0, 1}
    np.testing.assert_allclose(np.mean(paid, axis=1), [0.9, 0.4, 0.4, 0.9, 0.4], atol=0.03)
    assert [change["step"] for change in env.changes.read()] == [4000, 12_000, 16_000]


def test_labels_pay_by_the_table_and_shift_on_time(compiled):
    table = np.float32([[1, 2], [30, 4], [5, 60]])
    env = ClassificationBanditEnvironment(ROWS, LABELS, table, shift_interval=14, batch_size=7)
    step = compiled(env.step)
    for shift in [0, 0, 1, 1, 2, 2, 3]:
        seen = env.current_time_step().observation
        pays = table[(np.int32(seen[:, 0]) + shift) % 3]
        np.testing.assert_array_equal(step(tf.ones([7], tf.int32)).reward, pays[:, 1])
        np.testing.assert_array_equal(env.compute_optimal_reward(seen), pays.max(axis=1))
    assert [change["step"] for change in env.changes.read()] == [14, 28, 42]


def test_the_default_table_pays_for_the_right_label():
    env = ClassificationBanditEnvironment(ROWS, LABELS, batch_size=50)
    labels = np.int32(env.current_time_step().observation[:, 0])
    np.testing.assert_array_equal(env.step([1] * 50).reward, labels == 1)


def test_a_table_may_be_a_distribution():
    env = ClassificationBanditEnvironment(ROWS[:1], [0], tfd.Normal([[3.0, 0.0]], 2.0), batch_size=5000)
    paid = env.step([0] * 5000).reward
    np.testing.assert_allclose([np.mean(paid), np.std(paid)], [3, 2], atol=0.1)
    assert env.compute_optimal_reward(None)[0] == 3


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: PiecewiseBernoulliEnvironment([0.1, 0.2], 5), r"piece_means must be a table .* got shape \[2\]"),
        (lambda: PiecewiseBernoulliEnvironment([[0.1, 1.5]], 5), "from 0 to 1; got 1.5"),
        (lambda: PiecewiseBernoulliEnvironment([[0.1]], [5, 5]), "change_duration must be one number or 1"),
        (lambda: PiecewiseBernoulliEnvironment([[0.1]], 0), "change_duration must be a whole number"),
        (lambda: ClassificationBanditEnvironment([["a"]], [0]), "features must be numbers"),
        (lambda: ClassificationBanditEnvironment([[1], [np.nan]], [0, 1]), "NaN or infinity in row 1"),
        (lambda: ClassificationBanditEnvironment(ROWS, [0, 1]), r"labels must be integers \[4\]"),
        (lambda: ClassificationBanditEnvironment(ROWS, LABELS, np.eye(2)), "labels must lie from 0 to 1"),
    ],
)
def test_a_bad_table_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
