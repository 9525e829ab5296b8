import keras
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import small_agent
from tfrl.environments import CartPole
from tfrl.state import Slots, Stateful
from tfrl.trajectories import restart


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
    with pytest.raises(ValueError, match="int at iteration holds no variables"):
        tfrl.save_state({"parts": saved, "iteration": 1}, tmp_path / "state.h5")


def test_a_variable_that_keras_overlooks_is_refused():
    encoder = keras.Sequential([keras.layers.Dense(3)])
    encoder.compile("adam", "mse", metrics=["mae"])
    encoder.train_on_batch(np.ones([2, 4]), np.ones([2, 3]))
    small_agent(CartPole(), encoder=encoder)
    encoder.extra = [tf.Variable(1.0)]
    with pytest.raises(ValueError, match="Sequential's extra/0 is not among its weights"):
        small_agent(CartPole(), encoder=encoder)


@pytest.mark.parametrize("calls", [1, 12])
def test_a_policy_that_has_acted_follows_an_adapted_or_restored_normalization(calls, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    step = restart(np.float32(50 + np.random.default_rng(0).normal(size=(40, 4))))
    layers = [keras.layers.Normalization() for _ in range(2)]
    adapted, restored = (small_agent(CartPole(), encoder=layer) for layer in layers)
    for agent in [restored, adapted] * calls:
        before = agent.policy.action(step).action
    layers[0].adapt(step.observation)
    tfrl.save_state(adapted, "~/state.h5")
    tfrl.restore_state(restored, tmp_path / "state.h5")
    expected = adapted.policy.serve(tf.constant(step.observation))["action"]
    assert np.any(expected != before)
    for agent in (adapted, restored):
        np.testing.assert_array_equal(agent.policy.action(step).action, expected)
