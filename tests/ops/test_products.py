import numpy as np
import pytest
import tensorflow as tf

from tfrl.execution import Compiler, op_types
from tfrl.ops import products
from tfrl.ops.products import affine, matmul

# Rows, terms and columns: few terms, tiny, plain, and large enough for cores to share.
SIZES = [(70, 3, 90), (5, 9, 7), (6, 21, 19), (130, 190, 170)]
SLIM_BATCH = 8, 260, 270
SHARED = [(140, 250, 130), (24, 700, 260)]  # Enough work for Eigen's forms.
NARROW = [(33, 40, 3), (900, 40, 3), (33, 2, 3)]


@pytest.fixture(autouse=True, params=[1, 2], ids=["one thread", "two"])
def threads(request, monkeypatch):
    """The forms depend on it."""
    monkeypatch.setattr(tf.config.threading, "get_intra_op_parallelism_threads", lambda: request.param)


def whole_numbers(*shapes):
    """In float32, whose sums of these are exact in any order."""
    random = np.random.default_rng(0)
    return [random.integers(-4, 5, shape).astype(np.float32) for shape in shapes]


def traced(function, *arrays, on_cpu=True):
    return Compiler(on_cpu=on_cpu).step(function, *map(tf.TensorSpec.from_tensor, map(tf.constant, arrays)))


@pytest.mark.parametrize("batches", [([], []), ([2], [2]), ([2], [])])
@pytest.mark.parametrize(("rows", "terms", "columns"), SIZES)
def test_every_form_of_the_product_matches_numpy(batches, rows, terms, columns):
    random = np.random.default_rng(0)
    a, b = random.normal(size=[*batches[0], rows, terms]), random.normal(size=[*batches[1], terms, columns])

    def four_ways(a, b, a_turned, b_turned):
        return [matmul(x, y, x is a_turned, y is b_turned) for x in (a, a_turned) for y in (b, b_turned)]

    arrays = a, b, a.swapaxes(-1, -2), b.swapaxes(-1, -2)
    for product in (*traced(four_ways, *arrays)(*arrays), *four_ways(*map(tf.constant, arrays))):
        np.testing.assert_allclose(product, a @ b, atol=1e-11)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [*SIZES, SLIM_BATCH, (5, 9, 1), (5, 9, 3), (7, 80, 66), (9, 80, 66), (20, 27, 13), *NARROW, *SHARED],
)
def test_a_dense_layer_and_its_gradients_match_numpy(rows, inputs, outputs):
    shapes = [rows, inputs], [inputs, outputs], [outputs], [rows, outputs]
    x, kernel, bias, upstream = whole_numbers(*shapes)

    def everything(*arguments):
        with tf.GradientTape() as tape:
            tape.watch(arguments)
            y = affine(*arguments)
        return y, *tape.gradient(y, arguments, tf.constant(upstream))

    expected = x @ kernel + bias, upstream @ kernel.T, x.T @ upstream, upstream.sum(axis=0)
    for function in (everything, traced(everything, x, kernel, bias)):
        for ours, theirs in zip(function(*map(tf.constant, (x, kernel, bias))), expected, strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [*SIZES, SLIM_BATCH, *NARROW, SHARED[1]])
def test_a_gradient_has_a_gradient(rows, inputs, outputs):
    x, kernel = whole_numbers([rows, inputs], [inputs, outputs])

    def penalty_gradient(x, kernel):
        slope = tf.gradients(affine(x, kernel, tf.zeros([outputs])) ** 2 / 2, x)[0]  # x K Kᵀ
        return tf.gradients(slope, kernel)[0]

    ones = np.ones_like(x)
    expected = (x.T @ ones + ones.T @ x) @ kernel
    np.testing.assert_array_equal(traced(penalty_gradient, x, kernel)(x, kernel), expected)


@pytest.mark.parametrize("native", [False, True])
def test_bfloat16_is_summed_in_float32_and_rounded_once_on_any_processor(native, monkeypatch):
    monkeypatch.setattr(products, "_MAY_HAVE_BFLOAT16", native)
    a, b = whole_numbers([250, 140], [250, 130])
    arrays = [tf.cast(x + 4, tf.bfloat16) for x in (a, b)]
    product = traced(lambda a, b: matmul(a, b, transpose_a=True), *arrays)
    assert ("Cast" in op_types(product)) != native
    np.testing.assert_array_equal(product(*arrays), tf.cast((a + 4).T @ (b + 4), tf.bfloat16), strict=True)


def test_only_a_compiler_for_a_cpu_gets_the_special_forms():
    def square(x):
        return matmul(x, x, transpose_a=True)

    x = np.ones([9, 5])
    graphs = traced(square, x), traced(square, x, on_cpu=False), tf.function(square).get_concrete_function(x)
    assert ["MatMul" in op_types(graph) for graph in graphs] == [False, True, True]


def test_the_special_forms_run_in_a_graph_that_xla_cannot_take():
    def beside_python(x):
        return matmul(x, x, transpose_a=True) + tf.numpy_function(lambda: 1.0, [], tf.float64)

    x = np.arange(45.0).reshape(9, 5)
    np.testing.assert_allclose(traced(beside_python, x)(tf.constant(x)), x.T @ x + 1)
