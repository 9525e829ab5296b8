import random

import keras
import numpy as np
import pytest
from scipy import stats

from tfrl.seeding import RandomStream, derive_seed, seeded_layers


def splitmix64(state):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ state >> shift) * factor % 2**64
    return state ^ state >> 31


def test_draws_are_splitmix64_in_every_mode(compiled):
    gamma = 0x9E3779B97F4A7C15
    assert splitmix64(gamma) == 0xE220A8397B1DCDAF  # The generator's first output for seed 0.
    stream, start = RandomStream(3, "a"), derive_seed(3, "a")
    draw = compiled(lambda: stream.integers([2, 3], 1000))
    expected = [(splitmix64((start + n) * gamma % 2**64) >> 1) % 1000 for n in range(12)]
    assert np.ravel([draw(), draw()]).tolist() == expected


def test_streams_are_uniform_and_unrelated():
    draws = [RandomStream(seed, name).uniform([50_000], -1, 3).numpy() for seed, name in [(0, "a"), (0, "b"), (1, "a")]]
    assert all(stats.kstest(draw, stats.uniform(-1, 4).cdf).pvalue > 0.001 for draw in draws)
    assert np.abs(np.corrcoef([*draws, np.roll(draws[0], 1)]) - np.eye(4)).max() < 0.02


def test_each_stateless_seed_is_new():
    stream = RandomStream(0, "a")
    assert len({tuple(stream.seed().numpy()) for _ in range(20)}) == 20


def test_seeded_layers_fix_weights_and_leave_python_s_generator_alone():
    def kernel(seed):
        with seeded_layers(seed):
            layer = keras.layers.Dense(3)
        layer.build((None, 2))
        return layer.kernel.numpy().tolist()

    before = random.getstate()
    assert kernel(1) == kernel(1) != kernel(2)
    assert random.getstate() == before


@pytest.mark.parametrize("seed", [-1, 0.5, None])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(ValueError, match="seed must be"):
        RandomStream(seed, "a")


def test_normal_draws_are_normal(compiled):
    stream = RandomStream(0, "a")
    draws = compiled(lambda: stream.normal([200_000]))().numpy()
    assert stats.kstest(draws, stats.norm.cdf).pvalue > 0.001
    assert 4 < np.abs(draws).max() < 5.5
