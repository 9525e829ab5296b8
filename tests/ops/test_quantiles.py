import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tfrl.execution import Compiler
from tfrl.ops import conditional_value_at_risk, quantile_huber_loss
from tfrl.ops.quantile_loss import estimating_losses


def pairwise_loss(quantiles, targets):
    """The paper's formula on a whole [B,N,M] tensor, for autodiff."""
    u = targets[:, None, :] - quantiles[:, :, None]
    taus = (np.arange(quantiles.shape[1])[:, None] + 0.5) / quantiles.shape[1]
    huber = tf.where(tf.abs(u) <= 1, u**2 / 2, tf.abs(u) - 0.5)
    return tf.reduce_mean(tf.reduce_sum(tf.abs(taus - tf.cast(u < 0, u.dtype)) * huber, axis=1), axis=1)


def with_gradients(loss):
    def call(quantiles, targets, weights):
        with tf.GradientTape() as tape:
            tape.watch([quantiles, targets])
            value = loss(quantiles, targets)
        return value, *tape.gradient(value, [quantiles, targets], weights)

    return call


def test_the_worked_value(compiled):
    value, gradient, to_targets = compiled(with_gradients(quantile_huber_loss))(
        tf.constant([[0.0, 1.0]]), tf.constant([[0.5, 3.0]]), tf.ones([1])
    )
    assert value.numpy().tolist() == [0.90625]
    assert gradient.numpy().tolist() == [[-0.1875, -0.3125]]
    assert to_targets is None


@pytest.mark.parametrize(("n", "m"), [(5, 1), (1, 7), (5, 8), (4, 19), (200, 46), (2, 213)])
def test_the_closed_form_gradient_matches_autodiff(compiled, n, m):
    random = np.random.default_rng(n + m)
    inputs = [tf.constant(2 * random.normal(size=shape)) for shape in [(3, n), (3, m), (3,)]]
    expected = with_gradients(pairwise_loss)(*inputs)
    got = compiled(with_gradients(quantile_huber_loss))(*(tf.cast(x, tf.float32) for x in inputs))
    np.testing.assert_allclose(got[0], expected[0], rtol=1e-5)
    np.testing.assert_allclose(got[1], expected[1], atol=1e-5)


@pytest.mark.long_runs
@pytest.mark.parametrize(("n", "m", "estimated"), [(141, 203, True), (210, 127, False)])
def test_a_large_loss_in_the_loop_has_an_unbiased_value_an_exact_gradient_and_shows_a_nan(n, m, estimated):
    random = np.random.default_rng(0)
    quantiles, targets = (np.sort(3 * random.normal(size=(230, size))).astype("f") for size in (n, m))
    weights = np.ones(230, "f")
    inputs = quantiles, targets, weights
    expected = with_gradients(pairwise_loss)(*(tf.constant(x[:9], tf.float64) for x in inputs))
    with estimating_losses():
        loss = Compiler().step(with_gradients(quantile_huber_loss), *(tf.TensorSpec(x.shape) for x in inputs))
    values = set()
    for other in random.normal(size=40):  # Another row changes which block is drawn.
        targets[-1, 0] = 1000 * other
        value, gradient, _ = loss(*map(tf.constant, inputs))
        values.add(tuple(value[:9].numpy()))
        np.testing.assert_allclose(gradient[:9], expected[1], atol=1e-5)
    assert (len(values) > 1) == estimated
    np.testing.assert_allclose(np.mean(list(values), axis=0), expected[0], rtol=1e-5)
    targets[-1, 1] = np.nan
    assert np.isnan(loss(*map(tf.constant, inputs))[0][-1])


@given(*(arrays(np.float64, (2, n), elements=st.floats(-1e4, 1e4)) for n in (3, 11)))
def test_any_values_match_the_formula(quantiles, targets):
    np.testing.assert_allclose(quantile_huber_loss(quantiles, targets), pairwise_loss(quantiles, targets), atol=1e-8)


@pytest.mark.parametrize("dtype", [tf.int32, tf.bfloat16, tf.float16])
def test_coarser_numbers_are_summed_in_float32(dtype):
    loss = quantile_huber_loss(tf.constant([[0, 1]], dtype), [[0.5, 3.0] * 300])
    assert (loss.dtype, loss.numpy().tolist()) == (tf.float32, [0.90625])


def test_the_batch_size_may_be_unknown():
    loss = tf.function(quantile_huber_loss, input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([None, 10])])
    assert loss([[0.0, 1.0]] * 3, [[0.5, 3.0] * 5] * 3).numpy().tolist() == [0.90625] * 3


@pytest.mark.parametrize("shapes", [[(3,), (3,)], [(3, 2), (4, 2)], [(3, 2), (1, 2)], [(3, 2), (3, 0)]])
def test_other_shapes_are_refused(shapes):
    with pytest.raises(ValueError, match=r"\[B,N\] and \[B,M\]"):
        quantile_huber_loss(*map(tf.zeros, shapes))


@pytest.mark.parametrize("alpha", [0.05, 0.3, 0.5, 1.0])
def test_cvar_is_the_mean_of_the_worst_outcomes(compiled, alpha):
    quantiles = np.sort(np.random.default_rng(0).normal(size=(2, 3, 5))).astype("f")
    expected = quantiles.repeat(20, axis=-1)[..., : round(100 * alpha)].mean(axis=-1)
    np.testing.assert_allclose(compiled(lambda x: conditional_value_at_risk(x, alpha))(quantiles), expected, atol=1e-6)
