import numpy as np
import pytest
import tensorflow as tf

from tfrl.networks.normalizer import Normalizer, ObservationNormalizer


def test_moments_taken_in_pieces_match_numpy_s_far_from_0(compiled):
    random = np.random.default_rng(0)
    x, weight = 1e6 + random.normal(size=(4, 9, 3)) * [1, 1e-3, 50], random.random((4, 9)) < 0.7
    weight[0] = False
    normalizer = Normalizer([3])
    for piece in zip(x, weight, strict=True):
        compiled(normalizer.update)(*map(tf.constant, piece))
    expected = (x[1] - x[weight].mean(axis=0)) / x[weight].std(axis=0)
    np.testing.assert_allclose(normalizer(x[1]), expected, atol=1e-4)
    np.testing.assert_allclose(normalizer.inverse(expected), x[1], rtol=1e-6)


def test_a_feature_that_was_constant_stays_bounded_and_integers_pass():
    normalizer = ObservationNormalizer({"level": tf.TensorSpec([]), "image": tf.TensorSpec([2], tf.uint8)})
    image = tf.constant([[1, 200], [3, 4]], tf.uint8)
    normalizer.update({"level": tf.ones(2), "image": image}, tf.ones(2))
    seen = normalizer({"level": tf.constant([1.0, 2.0]), "image": image})
    assert seen["level"].numpy().tolist() == [0, 10]
    assert seen["image"] is image


def test_each_part_of_a_dict_has_its_own_moments_and_shape(compiled):
    random, shapes = np.random.default_rng(0), {"a": (2, 3), "b": (), "c": (4,), "d": (5,)}
    x = {key: random.normal(9 * i, 1 + i, (7, *shape)) for i, (key, shape) in enumerate(shapes.items())}
    x = {key: tf.constant(value, tf.float64 if key == "c" else tf.float32) for key, value in x.items()}
    normalizer = ObservationNormalizer({key: tf.TensorSpec(shapes[key], value.dtype) for key, value in x.items()})
    compiled(normalizer.update)(x, tf.ones(7))
    for key, scores in compiled(normalizer.__call__)(x).items():
        np.testing.assert_allclose(scores, (x[key] - np.mean(x[key], axis=0)) / np.std(x[key], axis=0), atol=1e-4)
    with pytest.raises(ValueError, match="incompatible"):
        normalizer(x | {"a": tf.zeros([7, 3, 2])})


def test_float32_given_for_float64_stays_float32_as_litert_needs():
    normalizer = ObservationNormalizer({"a": tf.TensorSpec([2], tf.float64), "b": tf.TensorSpec([], tf.float64)})
    given = {"a": tf.TensorSpec([7, 2]), "b": tf.TensorSpec([7])}
    graph = tf.function(normalizer.__call__, autograph=False).get_concrete_function(given).graph
    assert {x.dtype for op in graph.get_operations() for x in op.outputs if x.shape == [7, 3]} == {tf.float32}
