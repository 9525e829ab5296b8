import numpy as np
import pytest
import tensorflow as tf

from tfrl import networks as nets

RANDOM = np.random.default_rng(1)
ATOMS = np.float32(RANDOM.normal(size=(2, 6, 3, 5)))  # [E,B,A,N]
CHOICE = np.array([0, 2, 1, 2, 0, 1])
TAKEN = ATOMS[:, np.arange(6), CHOICE]


def fixed(atoms):
    return lambda *_, training: nets.QFunctionOutput(tf.reduce_mean(atoms, axis=-1), tf.constant(atoms))


DISCRETE = nets.EnsembleQFunctionForwarder([nets.DiscreteQRQFunctionForwarder(fixed(a)) for a in ATOMS])
CONTINUOUS = nets.EnsembleQFunctionForwarder([nets.ContinuousQRQFunctionForwarder(fixed(a)) for a in TAKEN])


@pytest.mark.parametrize(
    ("ensemble", "action", "atoms"), [(DISCRETE, None, ATOMS), (DISCRETE, CHOICE, TAKEN), (CONTINUOUS, CHOICE, TAKEN)]
)
def test_targets(compiled, ensemble, action, atoms):
    lowest, mean, truncated = compiled(
        lambda: [ensemble.compute_target(None, action, how, n_dropped=3) for how in ("min", "mean", "truncated")]
    )()
    first_is_lower = (atoms[0].mean(axis=-1) < atoms[1].mean(axis=-1))[..., None]
    np.testing.assert_array_equal(lowest, np.where(first_is_lower, *atoms))
    np.testing.assert_allclose(mean, atoms.mean(axis=0))
    np.testing.assert_array_equal(np.sort(truncated), np.sort(np.concatenate(atoms, axis=-1))[..., :7])


def test_errors_are_summed():
    arguments = None, CHOICE, np.ones(6), RANDOM.normal(size=(6, 7)), np.zeros(6)
    each = [member.compute_error(*arguments, reduction="none") for member in DISCRETE.forwarders]
    np.testing.assert_allclose(DISCRETE.compute_error(*arguments, reduction="none"), each[0] + each[1])


def test_expected_values():
    values = ATOMS.mean(axis=-1)
    for reduction, expected in {"mean": values.mean(axis=0), "min": values.min(axis=0), "none": values}.items():
        np.testing.assert_allclose(DISCRETE.compute_expected_q(None, reduction=reduction), expected, atol=1e-6)


@pytest.mark.parametrize("wrong", [{"reduction": "max"}, {"n_dropped": 10}, {"n_dropped": -1}])
def test_bad_arguments_are_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        DISCRETE.compute_target(None, **{"reduction": "truncated"} | wrong)
