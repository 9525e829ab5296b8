import keras
import numpy as np
import tensorflow as tf

from tfrl.optimizers import DecayedAdagrad


def test_decayed_adagrad_follows_its_rule_where_rmsprop_would_not(compiled):
    gradients = np.random.default_rng(0).normal(size=(4, 2, 3)) * [1, 1e-3, 1e-6]
    weight, optimizer = keras.Variable(np.zeros((2, 3), "f")), DecayedAdagrad()
    optimizer.build([weight])
    apply, moment, expected = compiled(lambda gradient: optimizer.apply([gradient], [weight])), 0, 0
    for gradient in gradients:
        apply(tf.constant(gradient, tf.float32))
        moment = 0.95 * moment + 0.05 * gradient**2
        expected -= 1e-4 * gradient / (np.sqrt(moment) + 1e-6)
    np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-4)


def test_it_fits_an_embedding_and_survives_a_keras_file(tmp_path):
    model = keras.Sequential([keras.Input([], dtype="int32"), keras.layers.Embedding(3, 1)])
    model.compile(DecayedAdagrad(keras.optimizers.schedules.CosineDecay(0.1, 9), 0.9, 1e-3), "mse")
    data = np.array([0, 2, 2]), np.float32([[1], [2], [2]])
    first = model.train_on_batch(*data)
    model.save(tmp_path / "model.keras")
    twin = keras.saving.load_model(tmp_path / "model.keras")
    assert twin.optimizer.get_config() == model.optimizer.get_config()
    assert max(model.train_on_batch(*data), twin.train_on_batch(*data)) < first
    np.testing.assert_equal(twin.get_weights(), model.get_weights())
