import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import networks

IMAGES = np.random.default_rng(0).integers(0, 256, (2, 84, 84, 4), np.uint8)


def kernels(encoder):
    return [tuple(weight.shape) for weight in encoder.weights if weight.name == "kernel"]


def test_the_default_sizes_and_where_the_action_joins():
    convolutions, action = [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64)], tf.zeros([2, 3])
    for encoder, inputs, expected in [
        (networks.VectorEncoder(), [tf.zeros([2, 5])], [(5, 256), (256, 256)]),
        (networks.VectorEncoderWithAction(), [tf.zeros([2, 5]), action], [(8, 256), (256, 256)]),
        (networks.PixelEncoder(), [IMAGES], [*convolutions, (3136, 512)]),
        (networks.PixelEncoderWithAction(), [IMAGES, action], [*convolutions, (3139, 512)]),
    ]:
        assert encoder(*inputs).shape == (2, expected[-1][1])
        assert kernels(encoder) == expected


def test_a_vector_encoder_is_relu_layers_on_the_preprocessed_input(compiled):
    encoder = networks.VectorEncoder((7, 3), preprocessing=keras.layers.Rescaling(0.5, offset=-1))
    x = np.arange(20).reshape(2, 5, 2)
    got = compiled(lambda x: encoder(x))(tf.constant(x))
    w1, b1, w2, b2 = encoder.get_weights()
    np.testing.assert_allclose(got, np.maximum(np.maximum((x.reshape(2, 10) / 2 - 1) @ w1 + b1, 0) @ w2 + b2, 0), 1e-5)


def test_uint8_images_are_scaled_and_floats_are_not():
    encoder = networks.PixelEncoder()
    np.testing.assert_allclose(encoder(IMAGES), encoder(IMAGES / 255), atol=1e-5)
    assert np.abs(encoder(IMAGES)).max() > 0.01


@pytest.mark.parametrize(
    ("shape", "kind"), [([84, 84, 4], "PixelEncoder"), ([36, 36, 1], "PixelEncoder"), ([7, 7, 3], "VectorEncoder")]
)
def test_the_default_encoder_suits_the_spec(shape, kind):
    encoder = networks.default_encoder(tf.TensorSpec(shape, tf.uint8))
    assert type(encoder).__name__ == kind
    assert encoder(tf.zeros([1, *shape], tf.uint8)).shape.rank == 2


@pytest.mark.parametrize(
    ("encoder", "x", "cause"),
    [
        (networks.PixelEncoder, tf.zeros([2, 84, 84]), "needs images"),
        (networks.VectorEncoder, tf.zeros([2]), "one array"),
        (networks.VectorEncoder, {"a": tf.zeros([2, 3])}, "one array"),
        (networks.VectorEncoder, (tf.zeros([2, 3]), tf.zeros([2, 3])), "one array"),
    ],
)
def test_other_inputs_are_refused(encoder, x, cause):
    with pytest.raises(ValueError, match=cause):
        encoder()(x)
