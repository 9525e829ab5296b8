import numpy as np
import pytest
import tensorflow as tf

from tfrl.execution import Compiler, op_types
from tfrl.networks import DiscreteQRQFunction, VectorEncoder
from tfrl.ops import grouped
from tfrl.ops.grouped import grouped_affine, rows_per_tile


@pytest.mark.parametrize(("groups", "size"), [(3, 8), (6, 4)], ids=["few tiles", "many tiles"])
def test_each_row_gets_its_group_s_product_and_gradients_however_the_groups_are_mixed(groups, size):
    random = np.random.default_rng(0)
    shapes = [19, 7], [7, groups, 5], [groups, 5], [19, 5]
    x, kernel, bias, upstream = (np.float32(random.normal(size=shape)) for shape in shapes)

    def ours(group):
        arguments = [tf.constant(each) for each in (x, kernel, bias)]
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            y = grouped_affine(*arguments, group, size)
        return y, *tape.gradient(y, arguments, tf.constant(upstream))

    compiled = Compiler("xla").step(ours, tf.TensorSpec([19], tf.int32))
    most_tiles = np.maximum(groups - 1 - np.arange(19), 0)
    for group in random.integers(groups, size=19), np.zeros(19), np.full(19, groups - 1), most_tiles:
        member = np.eye(groups)[np.int32(group)]
        expected = (
            np.einsum("bi,igo,bg->bo", x, kernel, member) + member @ bias,
            np.einsum("bo,igo,bg->bi", upstream, kernel, member),
            np.einsum("bi,bo,bg->igo", x, upstream, member),
            member.T @ upstream,
        )
        for run in ours, compiled:
            for result, truth in zip(run(tf.constant(np.int32(group))), expected, strict=True):
                np.testing.assert_allclose(result, truth, atol=1e-5)


def test_only_large_batches_on_wide_layers_take_tiles():
    assert rows_per_tile(256, 256, 2, 200) == 64
    assert rows_per_tile(32, 512, 18, 200) is None  # Each action would have a tile for a row or two.
    assert rows_per_tile(256, 256, 2, 32) is None
    assert rows_per_tile(4096, 256, 1, 200) is None


@pytest.mark.parametrize("kind", ["plain", "dueling in mixed precision", "with an activation"])
def test_a_head_s_shortcuts_change_no_mean_loss_or_gradient(kind, monkeypatch):
    monkeypatch.setattr(grouped, "_LEAST_WORK", 0)
    random = np.random.default_rng(0)
    x = tf.constant(random.integers(-8, 9, [200, 4]) / 4, tf.float32)  # Exact in bfloat16, unlike the weights.
    target, action = random.normal(size=[200, 7]), random.integers(3, size=200)
    dtype = "mixed_bfloat16" if "mixed" in kind else "float32"
    head = DiscreteQRQFunction(VectorEncoder((), dtype=dtype), 3, 15, dueling="dueling" in kind, dtype=dtype)
    head.build_for(x)
    if "activation" in kind:
        head.dense.activation = tf.tanh
    head.set_weights([random.normal(size=weight.shape) for weight in head.weights])

    def learn():
        with tf.GradientTape() as tape:
            q = head.forwarder_class(head)
            means = q.compute_expected_q(x)
            loss = q.compute_error(x, action, target[:, 0], target, np.zeros(200)) + tf.reduce_mean(means**2)
        return means, loss, *tape.gradient(loss, head.trainable_variables)

    compiled = Compiler("xla").step(learn)
    assert ("ScatterNd" in op_types(compiled)) == ("activation" not in kind)
    for result, truth in zip(compiled(), learn(), strict=True):
        np.testing.assert_allclose(result, truth, atol=1e-4)
