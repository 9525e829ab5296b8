import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tfrl import specs
from tfrl.ops import ridge

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("size", "halvings"), [(1, 4), (2, 4), (9, 4), (10, 4), (37, 4), (37, 1)])
def test_inverse_cholesky_matches_numpy(compiled, size, halvings):
    rows = RANDOM.normal(size=(3, size + 4, size))
    matrices = rows.transpose(0, 2, 1) @ rows
    got = compiled(ridge.inverse_cholesky)(tf.constant(matrices), halvings)
    np.testing.assert_allclose(got, np.linalg.inv(np.linalg.cholesky(matrices)), atol=1e-9)


def test_the_program_stops_growing_with_the_matrix():
    inputs = (tf.TensorSpec([2, size, size], tf.float64) for size in (40, 400))
    traced = (tf.function(ridge.inverse_cholesky).get_concrete_function(spec, 2) for spec in inputs)
    small, large = (len(function.graph.get_operations()) for function in traced)
    assert small == large


@pytest.mark.parametrize("shares", [[0.25] * 4, [0.9, 0.1, 0, 0]], ids=["even", "skewed"])
def test_the_posterior_and_the_evidence_match_the_textbook(compiled, shares):
    x, y, model = RANDOM.normal(size=(61, 3)), RANDOM.normal(size=61), RANDOM.choice(4, 61, p=shares).astype(np.int32)
    new, precision, mean, noise = RANDOM.normal(size=(5, 3)), np.array([0.5, 2, 7]), np.array([1.0, 0, -2]), 0.3

    def everything(x, y, model, new, precision, mean):
        sums = ridge.add_rows(specs.zeros(ridge.sums_spec(3), 4), x, y, model)
        fit = ridge.solve(sums, precision, mean)
        return *ridge.predict(fit, new), ridge.log_evidence(sums, fit, precision, mean, noise)

    means, spreads, evidence = compiled(everything)(*map(tf.constant, (x, y, model, new, precision, mean)))
    for m in range(4):
        xs, ys = x[model == m], y[model == m]
        covariance = np.linalg.inv(xs.T @ xs + np.diag(precision))
        np.testing.assert_allclose(means[:, m], new @ covariance @ (xs.T @ ys + precision * mean))
        np.testing.assert_allclose(spreads[:, m], np.sqrt(np.diag(new @ covariance @ new.T)))
        if len(ys):
            marginal = stats.multivariate_normal(xs @ mean, noise * (np.eye(len(ys)) + xs / precision @ xs.T))
            np.testing.assert_allclose(evidence[m] - len(ys) / 2 * np.log(2 * np.pi * noise), marginal.logpdf(ys))


@pytest.mark.parametrize("counts", [[513, 0, 128], [256], [7]], ids=str)
def test_long_batches_are_dealt_into_many_hands(compiled, counts):
    model = RANDOM.permutation(np.repeat(np.arange(len(counts), dtype=np.int32), counts))
    x, empty = RANDOM.normal(size=(len(model), 5)), specs.zeros(ridge.sums_spec(5), len(counts))
    sums = compiled(ridge.add_rows)(empty, *map(tf.constant, (x, x[:, 0], model)))
    np.testing.assert_allclose(sums.gram, [x[model == m].T @ x[model == m] for m in range(len(counts))], atol=1e-10)


def test_huge_collinear_features_stay_finite():
    x = 1e8 * RANDOM.normal(size=(500, 1)) * np.ones(4)
    sums = ridge.add_rows(specs.zeros(ridge.sums_spec(4), 1), x, x[:, 0], np.zeros(500, np.int32))
    np.testing.assert_allclose(ridge.predict(ridge.solve(sums, 1.0), tf.constant(x))[0][:, 0], x[:, 0], rtol=1e-6)
