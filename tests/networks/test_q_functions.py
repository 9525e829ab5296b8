"""One suite for every head and its forwarder. B = 6, A = 3, N = 5, M = 7."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import networks as nets
from tfrl.faults import Fault

RANDOM = np.random.default_rng(0)
X, TORQUE, TARGET = (np.float32(RANDOM.normal(size=(6, width))) for width in (4, 2, 7))
CHOICE, REWARD = np.array([0, 2, 1, 2, 0, 1]), np.float32(3 * RANDOM.normal(size=6))
TERMINAL, GAMMA = np.float32([0, 1, 0, 0, 1, 0]), np.float32(RANDOM.random(6))
HEADS = {
    "discrete_qr": lambda: nets.DiscreteQRQFunction(nets.VectorEncoder((8,), layer_norm=True), 3, 5),
    "discrete_mean": lambda: nets.DiscreteMeanQFunction(nets.VectorEncoder((8,), "tanh"), 3),
    "continuous_qr": lambda: nets.ContinuousQRQFunction(nets.VectorEncoderWithAction((8,)), 5),
    "continuous_mean": lambda: nets.ContinuousMeanQFunction(nets.VectorEncoderWithAction((8,))),
}


class Case:
    def __init__(self, name):
        self.discrete, self.has_quantiles = name.startswith("discrete"), name.endswith("qr")
        self.head = HEADS[name]()
        self.inputs, self.action = ([X], CHOICE) if self.discrete else ([X, TORQUE], TORQUE)
        self.output = self.head(*self.inputs)
        self.forwarder = self.head.forwarder_class(self.head)
        kernel, bias = self.head.dense.get_weights()
        units = self.head.encoder(*self.inputs).numpy() @ kernel + bias
        self.atoms = units.reshape(6, 3, -1) if self.discrete else units
        self.taken = self.atoms[np.arange(6), CHOICE] if self.discrete else units

    def errors(self, returns):
        if not self.has_quantiles:
            u = np.abs(returns.mean(axis=1) - self.taken[:, 0])
            return np.where(u < 1, u**2 / 2, u - 0.5) if self.discrete else u**2
        errors = np.zeros(6)
        for b, i, j in np.ndindex(6, 5, 7):
            u = returns[b, j] - self.taken[b, i]
            errors[b] += abs((i + 0.5) / 5 - (u < 0)) * (u**2 / 2 if abs(u) < 1 else abs(u) - 0.5) / 7
        return errors


@pytest.fixture(params=HEADS, scope="module")
def case(request):
    return Case(request.param)


def test_the_output_is_one_dense_layer_laid_out_action_by_action(case):
    np.testing.assert_allclose(case.output.q_value, case.atoms.mean(axis=-1).reshape(6, -1), atol=1e-5)
    assert case.output.q_value.shape == (6, 3 if case.discrete else 1)
    if case.has_quantiles:
        np.testing.assert_allclose(case.output.quantiles, case.atoms, atol=1e-5)
        np.testing.assert_allclose(case.output.taus, [[0.1, 0.3, 0.5, 0.7, 0.9]])
    else:
        assert case.output[1:] == ((), ())


def test_expected_q_and_targets(case):
    np.testing.assert_allclose(case.forwarder.compute_expected_q(*case.inputs), case.output.q_value)
    np.testing.assert_allclose(case.forwarder.compute_target(X, case.action), case.taken, atol=1e-5)
    if case.discrete:
        np.testing.assert_allclose(case.forwarder.compute_target(X), case.atoms, atol=1e-5)
    else:
        with pytest.raises(ValueError, match="needs the action"):
            case.forwarder.compute_target(X)


def test_errors_match_the_oracle(case, compiled):
    def errors(x, action, reward, target, terminal, gamma):
        compute = case.forwarder.compute_error
        by_row = [compute(x, action, reward, target, terminal, gamma, how) for how in ("none", "sum", "mean")]
        return *by_row, compute(x, action, reward[:, None], target, terminal[:, None])

    rows, total, mean, default = compiled(errors)(*map(tf.constant, (X, case.action, REWARD, TARGET, TERMINAL, GAMMA)))
    expected = case.errors(REWARD[:, None] + (GAMMA * (1 - TERMINAL))[:, None] * TARGET)
    np.testing.assert_allclose(rows, expected[:, None], rtol=1e-4)
    np.testing.assert_allclose([total, mean], [expected.sum(), expected.mean()], rtol=1e-4)
    np.testing.assert_allclose(default, case.errors((REWARD + 0.99 * (1 - TERMINAL) * TARGET.T).T).mean(), rtol=1e-4)


def test_gradients_match_finite_differences_and_skip_the_target(case):
    target, reward, bias = tf.Variable(TARGET), tf.Variable(REWARD), case.head.dense.bias

    def error():
        return case.forwarder.compute_error(X, case.action, reward, target, TERMINAL)

    with tf.GradientTape() as tape:
        value = error()
    gradient, *others = tape.gradient(value, [bias, target, reward])
    assert others == [None, None]
    start, slopes = bias.numpy(), []
    for nudge in 0.01 * np.eye(len(start), dtype=np.float32):
        ends = [(bias.assign(start + sign * nudge), error())[1] for sign in (1, -1)]
        slopes.append((ends[0] - ends[1]) / 0.02)
    bias.assign(start)
    np.testing.assert_allclose(gradient, slopes, atol=2e-3)


def test_rewards_never_broadcast_along_the_quantiles_when_b_equals_n():
    forwarder = Case("discrete_qr").forwarder
    x, action, reward, target, terminal = X[:5], CHOICE[:5], REWARD[:5], TARGET[:5, :5], TERMINAL[:5]
    together = forwarder.compute_error(x, action, reward, target, terminal, reduction="none")
    for row in range(5):
        alone = forwarder.compute_error(*(a[row : row + 1] for a in (x, action, reward, target, terminal)))
        np.testing.assert_allclose(together[row, 0], alone, rtol=1e-5)


@pytest.mark.parametrize(
    "wrong",
    [
        {"rewards": TARGET},
        {"rewards": REWARD[None]},
        {"rewards": 1.0},
        {"terminals": TERMINAL[:1]},
        {"gamma": GAMMA[:5]},
        {"target": REWARD},
        {"target": TARGET[:1]},
        {"reduction": "max"},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_other_shapes_are_refused_by_name(case, wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))} must be"):
        case.forwarder.compute_error(
            X, case.action, **{"rewards": REWARD, "target": TARGET, "terminals": TERMINAL} | wrong
        )


@pytest.mark.parametrize("name", ["discrete_qr", "discrete_mean"])
@pytest.mark.parametrize("action", [-1, 3])
def test_an_action_out_of_range_is_never_a_silent_zero(name, action):
    forwarder, actions = Case(name).forwarder, tf.constant([0, 1, action, 0, 1, 2])

    def error(actions):
        return forwarder.compute_error(X, actions, REWARD, TARGET, TERMINAL)

    with pytest.raises(Fault, match="out of range"):
        error(actions)
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of range"):
        tf.function(error)(actions)
    assert np.isnan(tf.function(error, jit_compile=True)(actions))


def assert_survives_a_keras_file(head, inputs, path):
    symbols = [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in inputs]
    expected = head(*inputs).q_value
    keras.Model(symbols, head(*symbols).q_value).save(path)
    np.testing.assert_array_equal(keras.saving.load_model(path)(inputs), expected)
    keras.saving.save_model(head, path)
    np.testing.assert_array_equal(keras.saving.load_model(path)(*inputs).q_value, expected)


def test_heads_survive_a_keras_file(case, tmp_path):
    assert_survives_a_keras_file(case.head, case.inputs, tmp_path / "head.keras")


def test_pixel_encoders_and_preprocessing_survive_a_keras_file(tmp_path):
    images = RANDOM.integers(0, 256, (6, 9, 10, 3), np.uint8)
    options = {"filters": [(4, 3, 2)], "hidden_units": [5]}
    encoder = nets.PixelEncoder(preprocessing=keras.layers.Normalization(mean=0.5, variance=0.1), **options)
    assert_survives_a_keras_file(nets.DiscreteQRQFunction(encoder, 3, 5), [images], tmp_path / "a.keras")
    head = nets.ContinuousQRQFunction(nets.PixelEncoderWithAction(**options), 5)
    assert_survives_a_keras_file(head, [images, TORQUE], tmp_path / "b.keras")


@pytest.mark.parametrize("atoms", [1, 5])
def test_a_dueling_head_adds_the_value_to_the_centred_advantages(compiled, atoms):
    kind, sizes = (nets.DiscreteMeanQFunction, [3]) if atoms == 1 else (nets.DiscreteQRQFunction, [3, atoms])
    head = kind.from_config(kind(nets.VectorEncoder(()), *sizes, dueling=True).get_config())
    x = np.random.default_rng(0).normal(size=(2, 7)).astype("f")
    head(x)
    advantages, value = np.split((x @ head.get_weights()[0]).reshape(2, 4, atoms), [3], axis=1)
    expected = value + advantages - advantages.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(compiled(head)(x).q_value, expected.mean(axis=2), atol=1e-6)
