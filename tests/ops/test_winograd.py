import numpy as np
import pytest
import tensorflow as tf

from tfrl.execution import Compiler, op_types
from tfrl.networks import PixelEncoder
from tfrl.ops.winograd import best_tile, convolve_in_tiles


def normal(*shapes):
    random = np.random.default_rng(0)
    return [tf.constant(random.normal(size=shape), tf.float32) for shape in shapes]


def with_gradients(function, *arguments):
    with tf.GradientTape() as tape:
        tape.watch(arguments)
        y = function(*arguments)
        total = tf.reduce_sum(y * tf.cos(tf.reshape(tf.range(tf.size(y), dtype=y.dtype), tf.shape(y))))
    return y, *tape.gradient(total, arguments)


def assert_close(results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) < 1e-5 * np.linalg.norm(theirs)


@pytest.mark.parametrize(("size", "stride", "tile"), [(8, 4, 4), (4, 2, 5), (3, 1, 4), (3, 2, 3), (5, 1, 2), (2, 3, 2)])
def test_the_value_and_gradients_are_those_of_tensorflow_s_convolution(size, stride, tile):
    arguments = normal([2, 17, 22, 3], [size, size, 3, 7])

    def ours():
        return with_gradients(lambda x, kernel: convolve_in_tiles(x, kernel, stride, tile), *arguments)

    expected = with_gradients(lambda x, kernel: tf.nn.conv2d(x, kernel, stride, "VALID"), *arguments)
    assert_close(ours(), expected)
    assert_close(Compiler("xla").step(ours)(), expected)


def test_a_gradient_has_a_gradient():
    arguments = normal([2, 9, 11, 4], [3, 3, 4, 5])

    def penalty_gradients(function):
        slopes = tf.gradients(tf.reduce_mean(tf.sin(function(*arguments) / 6)), arguments)
        return tf.gradients(tf.linalg.global_norm(slopes), arguments)

    expected = tf.function(lambda: penalty_gradients(lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "VALID")))()
    ours = Compiler("xla").step(lambda: penalty_gradients(lambda x, kernel: convolve_in_tiles(x, kernel, 1, 3)))()
    assert_close(ours, expected)


@pytest.mark.parametrize(
    ("images", "kernel", "stride", "dtype", "tile"),
    [
        ([32, 84, 84, 4], [8, 8, 4, 32], 4, tf.float32, 4),
        ([32, 20, 20, 32], [4, 4, 32, 64], 2, tf.float32, 3),
        ([32, 9, 9, 64], [3, 3, 64, 64], 1, tf.float32, 4),
        ([32, 9, 9, 64], [3, 3, 64, 64], 1, tf.bfloat16, None),
        ([1, 9, 9, 64], [3, 3, 64, 64], 1, tf.float32, None),
        ([None, 9, 9, 64], [3, 3, 64, 64], 1, tf.float32, None),
        ([32, 84, 84, 3], [3, 3, 3, 32], 1, tf.float32, None),
        ([32, 84, 84, 3], [4, 4, 3, 16], 4, tf.float32, None),
        ([32, 30, 30, 64], [7, 7, 64, 64], 1, tf.float32, None),
    ],
)
def test_tiles_are_used_only_where_they_save_work_and_are_accurate(images, kernel, stride, dtype, tile):
    assert best_tile(tf.TensorSpec(images, dtype), tf.TensorSpec(kernel, dtype), stride) == tile


def test_the_pixel_encoder_gives_the_same_features_in_the_training_loop_and_repeats_its_gradients_exactly():
    (images,), encoder = normal([9, 84, 92, 4]), PixelEncoder(activation="tanh")
    expected = with_gradients(encoder, images)
    compiled = Compiler("xla").step(lambda x: with_gradients(encoder, x), tf.TensorSpec.from_tensor(images))
    assert "Conv2D" not in op_types(compiled)
    assert_close(first := compiled(images), expected)
    np.testing.assert_array_equal(compiled(images)[1], first[1])
