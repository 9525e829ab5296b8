import numpy as np
import pytest
import tensorflow as tf

from tfrl.ops.dense import narrow_product


@pytest.mark.parametrize("outputs", [1, 3, 6])
def test_the_product_and_its_gradients_match_numpy(compiled, outputs):
    random = np.random.default_rng(0)
    x, kernel, upstream = (random.normal(size=shape) for shape in ([5, 9], [9, outputs], [5, outputs]))

    def everything(x, kernel):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = narrow_product(x, kernel)
        return y, *tape.gradient(y, [x, kernel], tf.constant(upstream))

    expected = x @ kernel, upstream @ kernel.T, x.T @ upstream
    for ours, theirs in zip(compiled(everything)(tf.constant(x), tf.constant(kernel)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs)
