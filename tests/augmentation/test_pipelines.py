import numpy as np
import pytest
import tensorflow as tf

from tfrl.augmentation import Augmentation, AugmentationPipeline, DrQPipeline, SingleAmplitudeScaling


class Affine(Augmentation):
    TYPE = "affine"

    def __init__(self, add, times=1):
        super().__init__({"add": add})
        self.add, self.times = add, times

    def transform(self, x):
        return self.times * x + self.add


def test_the_worked_values_and_the_caller_s_list_and_dict_stay(compiled):
    parts, inputs = [Affine(0.1)], {"x": tf.constant([[1.0, 2.0]]), "y": tf.constant([[5.0, 7.0]])}
    pipeline, before = DrQPipeline(parts, n_mean=3), dict(inputs)
    pipeline.append(Affine(0.2))
    result = compiled(lambda: pipeline.process(lambda x, y: x + y, inputs, ["x"]))()
    np.testing.assert_allclose(result, [[6.3, 9.3]], rtol=1e-6)
    assert len(parts) == 1
    assert all(inputs[name] is before[name] for name in before)
    assert pipeline.get_params() == {"n_mean": 3}
    assert pipeline.get_augmentation_types() == ["affine"] * 2
    assert pipeline.get_augmentation_params() == [{"add": 0.1}, {"add": 0.2}]


def test_parts_apply_in_order_and_none_is_the_identity():
    x = np.ones((1, 2))
    assert AugmentationPipeline([Affine(1), Affine(0, times=3)]).transform(x).tolist() == [[6, 6]]
    assert DrQPipeline().transform(x) is x


def test_each_view_and_each_call_is_a_fresh_draw(compiled):
    pipeline, twin = DrQPipeline([SingleAmplitudeScaling(seed=3)], n_mean=2), SingleAmplitudeScaling(seed=3)
    process, x = compiled(lambda x: pipeline.process(tf.square, {"x": x}, ["x"])), tf.ones([5, 3])
    for _ in range(2):
        np.testing.assert_allclose(process(x), (twin(x) ** 2 + twin(x) ** 2) / 2, rtol=1e-6)


def test_type_names_are_resolved():
    assert DrQPipeline(["random_shift", "intensity"]).get_augmentation_params() == [{"shift_size": 4}, {"scale": 0.1}]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: DrQPipeline(["RandomShift"]), "called 'RandomShift'; nearest first: random_shift"),
        (lambda: DrQPipeline("cutout"), "must be a list"),
        (lambda: DrQPipeline([Affine]), "expected an augmentation"),
        (lambda: DrQPipeline(n_mean=0), "n_mean"),
        (lambda: DrQPipeline().process(abs, {"x": 1}, ["y"]), r"names from \['x'\]"),
    ],
)
def test_mistakes_are_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_a_mean_of_uint8_views_does_not_overflow():
    x = np.full((1, 4, 4, 1), 200, np.uint8)
    assert np.all(DrQPipeline(["random_shift"], 2).process(lambda x: x, {"x": x}, ["x"]) == 200)
