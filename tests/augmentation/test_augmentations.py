import colorsys

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from tfrl import augmentation as aug
from tfrl.augmentation.pipelines import TYPES

IMAGES = np.random.default_rng(0).integers(1, 256, (5, 11, 13, 6), np.uint8)
DEFAULTS = {
    "random_shift": {"shift_size": 4},
    "cutout": {"probability": 0.5},
    "horizontal_flip": {"probability": 0.1},
    "vertical_flip": {"probability": 0.1},
    "random_rotation": {"degree": 5},
    "intensity": {"scale": 0.1},
    "color_jitter": dict.fromkeys(["brightness", "contrast", "saturation"], (0.6, 1.4)) | {"hue": (-0.5, 0.5)},
    "single_amplitude_scaling": {"minimum": 0.8, "maximum": 1.2},
    "multiple_amplitude_scaling": {"minimum": 0.8, "maximum": 1.2},
}


def copies(name, dtype=np.uint8, count=64):
    """One sample many times. An image is two equal RGB frames."""
    sample = np.tile(IMAGES[0, ..., :3], 2) if TYPES[name].RANK == 4 else IMAGES[0, 0, :, 0]
    return np.stack([sample if dtype == np.uint8 else (sample / 255).astype(dtype)] * count)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("name", DEFAULTS)
def test_draws_differ_between_samples_and_calls_are_shared_by_frames_and_repeat_for_a_seed(name, dtype):
    layer, x = TYPES[name](seed=1), copies(name, dtype)
    assert (layer.get_type(), layer.get_params()) == (name, DEFAULTS[name])
    twice = tf.function(lambda x: [layer.transform(x), layer(x)], jit_compile=True)
    results = [result.numpy() for result in twice(x) + twice(x)]
    assert (results[0].shape, results[0].dtype) == (x.shape, x.dtype)
    assert len(np.unique(results, axis=0)) == 4
    assert len(np.unique(results[0], axis=0)) > 1
    if layer.RANK == 4:
        np.testing.assert_allclose(results[0][..., :3], results[0][..., 3:], atol=1e-6)
    np.testing.assert_allclose(TYPES[name](seed=1).transform(x), results[0], atol=1e-6)
    np.testing.assert_equal(np.asarray(layer(x, training=False)), x)


@pytest.mark.parametrize("name", DEFAULTS)
def test_another_rank_is_refused(name):
    with pytest.raises(ValueError, match=rf"{name} needs .* got shape \(11, 13, 6\)"):
        TYPES[name]().transform(IMAGES[0])


def test_a_model_of_them_survives_a_keras_file_and_goes_on_drawing_where_it_was(tmp_path):
    layers = [kind() for kind in TYPES.values() if kind.RANK == 4]
    model = keras.Sequential([keras.Input(IMAGES.shape[1:], dtype="uint8"), *layers])
    first = model(IMAGES, training=True).numpy()
    model.save(tmp_path / "model.keras")
    second = keras.saving.load_model(tmp_path / "model.keras")(IMAGES, training=True).numpy()
    assert first.tolist() != second.tolist() == model(IMAGES, training=True).numpy().tolist()
    np.testing.assert_equal(model.predict(IMAGES, verbose=0), IMAGES)


def test_a_shift_is_one_of_the_crops_of_the_padded_image_and_all_occur(compiled):
    padded = np.pad(IMAGES[0], [(2, 2), (2, 2), (0, 0)], "edge")
    crops = {padded[i : i + 11, j : j + 13].tobytes() for i, j in np.ndindex(5, 5)}
    shifted = compiled(aug.RandomShift(2, seed=0).transform)(np.stack([IMAGES[0]] * 300)).numpy()
    assert {image.tobytes() for image in shifted} == crops


@pytest.mark.parametrize(("kind", "axis"), [(aug.HorizontalFlip, 1), (aug.VerticalFlip, 0)])
def test_flips_happen_at_their_rate(compiled, kind, axis):
    out = compiled(kind(0.3, seed=0).transform)(np.stack([IMAGES[0]] * 2000)).numpy()
    flipped, kept = ((out == image).all(axis=(1, 2, 3)) for image in (np.flip(IMAGES[0], axis), IMAGES[0]))
    assert np.all(flipped ^ kept)
    assert flipped.mean() == pytest.approx(0.3, abs=0.04)


def test_a_cutout_is_one_rectangle_anywhere_at_its_rate(compiled):
    blank = compiled(aug.Cutout(0.4, seed=0).transform)(np.ones((2000, 11, 13, 2), "f")).numpy() == 0
    rows, columns = blank.any(axis=(2, 3), keepdims=True), blank.any(axis=(1, 3), keepdims=True)
    assert np.all(blank == rows & columns)
    assert np.diff(rows, axis=1).sum(axis=1).max() == np.diff(columns, axis=2).sum(axis=2).max() == 2
    assert blank.any(axis=(1, 2, 3)).mean() == pytest.approx(0.4, abs=0.04)
    assert blank.any(axis=0).all()
    assert blank.mean(axis=(1, 2, 3)).max() < 0.4


def test_a_rotation_matches_scipy_s_at_an_angle_within_the_limit(compiled):
    x = IMAGES.astype("f")
    x[..., 0] = np.arange(13)  # The pixel below the centre then reads 6 + sin(angle).
    out = compiled(aug.RandomRotation(30, seed=0).transform)(x).numpy()
    angles = np.degrees(np.arcsin(out[:, 6, 6, 0] - 6))
    assert -30 < angles.min() < 0 < angles.max() < 30
    for image, turned, angle in zip(x, out, angles, strict=True):
        np.testing.assert_allclose(
            turned, ndimage.rotate(image, -angle, (0, 1), False, order=1, mode="nearest"), atol=0.02
        )


def test_intensity_is_a_clipped_normal_factor_and_uint8_saturates(compiled):
    transform = compiled(aug.Intensity(0.2, seed=0).transform)
    draws = (transform(np.ones((5000, 1, 2, 3), "f")).numpy()[:, 0, 0, 0] - 1) / 0.2
    np.testing.assert_allclose([draws.min(), draws.mean(), draws.std(), draws.max()], [-2, 0, 0.959, 2], atol=0.04)
    bright = transform(np.full((500, 1, 2, 3), 250, np.uint8)).numpy()
    assert (bright.min(), bright.max()) == (150, 255)


@pytest.mark.parametrize("white", [1, 255])
@pytest.mark.parametrize("turn", [-0.4, 0.1])
def test_color_jitter_matches_the_definitions(compiled, white, turn):
    rgb, luma = IMAGES.reshape(5, 11, 13, 2, 3) / 255, np.array([[0.299], [0.587], [0.114]])
    rgb = (1.3 * rgb).clip(0, 1)
    mean = (rgb @ luma).mean(axis=(1, 2), keepdims=True)
    rgb = (mean + 0.7 * (rgb - mean)).clip(0, 1)
    rgb = (rgb @ luma + 1.2 * (rgb - rgb @ luma)).clip(0, 1)
    hsv = (colorsys.rgb_to_hsv(*pixel) for pixel in rgb.reshape(-1, 3))
    expected = np.reshape([colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv], IMAGES.shape)
    layer = aug.ColorJitter((1.3, 1.3), (0.7, 0.7), (1.2, 1.2), (turn, turn))
    out = compiled(layer.transform)(IMAGES if white == 255 else np.float32(IMAGES / 255))
    np.testing.assert_allclose(out, white * expected, atol=0.501 if white == 255 else 1e-5)


@pytest.mark.parametrize(("kind", "factors"), [(aug.SingleAmplitudeScaling, 1), (aug.MultipleAmplitudeScaling, 3)])
def test_amplitudes_are_scaled_within_their_range(compiled, kind, factors):
    out = compiled(kind(0.5, 2.0, seed=0).transform)(np.full((10_000, 3), -2.0)).numpy() / -2
    assert len(set(out[0])) == factors
    np.testing.assert_allclose([out.min(), out.mean(), out.max()], [0.5, 1.25, 2], atol=0.04)


def test_of_a_dict_only_the_images_are_changed():
    out = aug.VerticalFlip(1.0).transform({"image": IMAGES, "speed": np.ones((5, 2))})
    np.testing.assert_equal(
        tf.nest.map_structure(np.asarray, out), {"image": IMAGES[:, ::-1], "speed": np.ones((5, 2))}
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: aug.ColorJitter().transform(IMAGES[..., :4]), "multiple of 3 channels; got 4"),
        (lambda: aug.ColorJitter(hue=(-1, 1)), "hue"),
        (lambda: aug.ColorJitter(brightness=0.4), "brightness must be a pair"),
        (lambda: aug.RandomShift(-1), "shift_size"),
        (lambda: aug.Cutout(2), "probability"),
        (lambda: aug.SingleAmplitudeScaling(2, 1), "minimum, maximum"),
    ],
)
def test_bad_arguments_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_ids_and_flags_beside_a_vector_stay_as_they_are():
    parts = {"speed": np.ones((3, 4), "f"), "ids": np.full((3, 5), 90), "flags": np.ones((3, 2), bool)}
    changed = aug.MultipleAmplitudeScaling(seed=0).transform(parts)
    assert [name for name in parts if (changed[name].numpy() != parts[name]).any()] == ["speed"]


def test_a_grey_image_in_a_dict_is_augmented_and_a_small_grid_is_not():
    grey = np.random.default_rng(0).integers(256, size=(3, 36, 40), dtype=np.uint8)
    flipped = aug.HorizontalFlip(1.0).transform({"depth": grey, "grid": grey[:, :5, :6]})
    np.testing.assert_array_equal(flipped["depth"], grey[:, :, ::-1])
    np.testing.assert_array_equal(flipped["grid"], grey[:, :5, :6])
    np.testing.assert_array_equal(aug.ColorJitter().transform({"depth": grey, "rgb": IMAGES[:3]})["depth"], grey)


def test_an_image_of_flags_stays_one():
    flags = IMAGES > 128
    np.testing.assert_array_equal(aug.Intensity(0.01).transform(flags), flags)
