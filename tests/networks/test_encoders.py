import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import networks
from tfrl.specs import BoundedTensorSpec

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
    keras.utils.set_random_seed(0)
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


def test_a_pixel_encoder_refuses_vectors():
    with pytest.raises(ValueError, match="needs images"):
        networks.PixelEncoder()(tf.zeros([2, 84]))


def test_frames_that_come_first_become_channels():
    encoder, twin = networks.PixelEncoder(), networks.PixelEncoder()
    features = encoder(IMAGES)
    twin(np.moveaxis(IMAGES, 3, 1))
    twin.set_weights(encoder.get_weights())
    np.testing.assert_allclose(twin(np.moveaxis(IMAGES, 3, 1)), features, atol=1e-6)


def test_bounded_integers_are_scaled_and_one_hot_and_the_parts_go_by_key(compiled):
    spec = {"b": BoundedTensorSpec([2], tf.int64, [-1, 0], [1, 1]), "a": tf.TensorSpec([], tf.float64)}
    encoder, x = networks.VectorEncoder(()), {"b": tf.constant([[0, 1]], tf.int64), "a": tf.constant([7], tf.float64)}
    encoder.expect(spec)
    for layer in (encoder, networks.VectorEncoder.from_config(encoder.get_config())):
        assert compiled(layer)(x).numpy().tolist() == [[7, 0.5, 1, 0, 1, 0, 0, 1]]


def test_small_filters_take_a_small_image_in_a_dict_with_its_channels_first():
    observation = {"image": np.zeros((2, 3, 12, 12), np.uint8), "speed": np.zeros((2, 7), np.float32)}
    (encoder := networks.PixelEncoder([(5, 4, 2)], (6,)))(observation)
    assert sorted(kernels(encoder)) == [(4, 4, 3, 5), (5 * 5 * 5 + 7, 6)]
    with pytest.raises(ValueError, match="no part of the observation is an image"):
        networks.PixelEncoder()(observation)
    with pytest.raises(ValueError, match=r"leave nothing of images \(3, 12, 12\)"):
        networks.PixelEncoder()(observation["image"])


def test_grids_of_integers_and_flags_are_convolved_too():
    observation = {"ids": np.zeros((2, 7, 8, 3), np.int32), "walls": np.zeros((2, 9, 6), bool)}
    (encoder := networks.PixelEncoder([(5, 4, 2)], ()))(observation)
    assert sorted(kernels(encoder)) == [(4, 4, 1, 5), (4, 4, 3, 5)]
