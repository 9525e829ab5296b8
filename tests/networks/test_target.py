import keras
import pytest
import tensorflow as tf

from tfrl.networks import TargetNetwork


@pytest.mark.parametrize(
    ("tau", "period", "expected"), [(1.0, 2, [0, 8, 8, 8]), (0.5, 1, [4, 6, 7, 7.5]), (0.25, 3, [0, 0, 2, 2])]
)
def test_the_copy_follows_on_schedule(compiled, tau, period, expected):
    layer, x = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros"), tf.ones([1, 1])
    layer(x)
    target = TargetNetwork(layer, tau, period)
    layer.kernel.assign([[8.0]])
    step = compiled(lambda updates: (target.update(updates), target(x))[1])
    assert [step(tf.constant(n, tf.int64)).numpy().item() for n in range(1, 5)] == expected
    assert layer(x) == 8
