import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tfrl.policies.distributions import Categorical, Gaussian, SquashedGaussian, distribution_for
from tfrl.seeding import RandomStream
from tfrl.specs import BoundedTensorSpec

DRAWS = 20_000


def test_categorical_draws_keep_each_element_s_start_and_count(compiled):
    family, random = Categorical(BoundedTensorSpec([2], tf.int32, [-1, 5], [1, 6])), RandomStream(0, "test")
    logits = tf.tile([[0.0, 1, -1, 2, 0, 9]], [DRAWS, 1])  # The last is padding.
    first, second = special.softmax([0, 1, -1]), special.softmax([2, 0])
    sample, log_probability = map(np.asarray, compiled(lambda: family.sample(logits, random))())
    np.testing.assert_allclose(np.bincount(sample[:, 0] + 1) / DRAWS, first, atol=0.01)
    np.testing.assert_allclose(np.bincount(sample[:, 1] - 5) / DRAWS, second, atol=0.01)
    np.testing.assert_allclose(np.exp(log_probability), first[sample[:, 0] + 1] * second[sample[:, 1] - 5], rtol=1e-5)
    np.testing.assert_allclose(family.entropy(logits), stats.entropy(first) + stats.entropy(second), rtol=1e-5)
    assert family.mode(logits)[0].numpy().tolist() == [0, 5]


def test_gaussian_parameters_are_scaled_to_finite_bounds_only(compiled):
    family = Gaussian(BoundedTensorSpec([3], tf.float32, [0, -np.inf, -3e38], [10, np.inf, 3e38]))
    random, means, deviation = RandomStream(0, "test"), tf.tile([[0.5, 3.0, -2.0]], [DRAWS, 1]), np.exp(-0.5)
    sample, log_probability = map(np.asarray, compiled(lambda: family.sample(means, random))())
    np.testing.assert_allclose(sample.mean(axis=0), [7.5, 3, -2], rtol=0.012)
    np.testing.assert_allclose(sample.std(axis=0), deviation * np.array([5, 1, 1]), rtol=0.02)
    oracle = stats.norm(means[0], deviation)
    np.testing.assert_allclose(log_probability, oracle.logpdf((sample - [5, 0, 0]) / [5, 1, 1]).sum(axis=1), atol=1e-4)
    np.testing.assert_allclose(family.entropy(means), oracle.entropy().sum(), rtol=1e-5)
    assert np.max(family.to_action(sample)[:, 0]) == 10 < sample[:, 0].max()


@pytest.mark.parametrize("spec", [tf.TensorSpec([], tf.int32), {"a": tf.TensorSpec([2])}])
def test_other_spaces_are_refused(spec):
    with pytest.raises(ValueError, match="PPOAgent needs one array"):
        distribution_for(spec, "PPOAgent")


def test_squashed_outputs_are_stretched_to_the_bounds():
    family = SquashedGaussian(BoundedTensorSpec([2], tf.float32, [0, -2], [5, 1]))
    modes = family.mode(tf.constant([[-50.0, -50, 0, 0], [0, 0, 0, 0], [50, 50, 0, 0]]))
    assert modes.numpy().tolist() == [[0, -2], [2.5, -0.5], [5, 1]]
    assert family.to_unit(modes).numpy().tolist() == [[-1, -1], [0, 0], [1, 1]]


def test_far_out_draws_have_finite_log_probabilities_and_gradients(compiled):
    family, random = SquashedGaussian(BoundedTensorSpec([], tf.float32, -1, 1)), RandomStream(0, "test")

    def draw(parameters):
        with tf.GradientTape() as tape:
            tape.watch(parameters)
            _, log_probability = family.unit_sample(parameters, random)
        return log_probability, tape.gradient(log_probability, parameters)

    log_probability, gradient = compiled(draw)(tf.constant([[50.0, -5], [-50, -5], [0, 500]]))
    np.testing.assert_allclose(log_probability[:2], 102, atol=4)
    np.testing.assert_allclose(gradient[:2, 0], [2, -2])
    assert np.isfinite(gradient).all()


def test_a_gaussian_starts_inside_a_range_with_one_end():
    family = Gaussian(BoundedTensorSpec([3], tf.float32, [5, -np.inf, -9], [np.inf, -20, np.inf]))
    assert family.mode(tf.zeros([1, 3])).numpy().tolist() == [[6, -21, 0]]
