import keras
import pytest
import tensorflow as tf

import tfrl
from tfrl.state import Slots, Stateful


def test_variables_are_found_once_wherever_they_hide():
    part, module = Stateful(), tf.Module()
    module.count = tf.Variable(1.0)
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(3), keras.layers.Dropout(0.5)])
    part.model, part.nested, part.itself = model, {"again": [model], "module": module}, part
    assert list(part.variables) == ["model/0", "model/1", "model/2", "nested/module/count"]  # 2 is Dropout's seed.


def test_slots_hold_int32_in_another_type_without_loss(compiled):
    slots = Slots({"x": tf.TensorSpec([2], tf.int32)}, 3)
    values = [[tf.int32.min, -1], [7, tf.int32.max]]

    def round_trip(x):
        slots.write({"x": x}, tf.constant([2, 0]))
        return slots.read(tf.constant([2, 0]))["x"]

    assert compiled(round_trip)(tf.constant(values)).numpy().tolist() == values
    assert all(variable.dtype != tf.int32 for variable in slots.variables.values())


def test_keras_metrics_and_generators_are_state(tmp_path):
    def parts():
        return [keras.metrics.Mean(), keras.random.SeedGenerator(1), tf.random.Generator.from_seed(1)]

    def use(mean, seeds, generator):
        return [float(x) for x in (mean(generator.normal([])), keras.random.normal([], seed=seeds))]

    use(*(saved := parts()))
    tfrl.save_state(saved, tmp_path / "state.h5")
    tfrl.restore_state(restored := parts(), tmp_path / "state.h5")
    assert use(*restored) == use(*saved)
    with pytest.raises(ValueError, match="holds no variables"):
        tfrl.save_state({"nothing": 1}, tmp_path / "state.h5")
