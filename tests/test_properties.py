"""Laws that must hold for any input, on cases that Hypothesis draws from a fixed seed."""

import collections
import csv
import itertools

import hypothesis
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tfrl import Log, Trajectory, specs
from tfrl.data import ReplayBuffer
from tfrl.ops import discount_reward, generalized_advantage_estimation, ridge
from tfrl.ops.quantiles import without_largest

NUMBERS = st.floats(-100, 100, width=32, allow_subnormal=False)
SHARES = st.floats(0, 1)
SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)
LEAVES = st.builds(tf.TensorSpec, SHAPES, st.sampled_from([tf.float32, tf.float64, tf.int64, tf.uint8, tf.bool]))
NESTS = st.recursive(
    LEAVES,
    lambda parts: st.tuples(parts, parts) | st.dictionaries(st.sampled_from("abc"), parts, min_size=1),
    max_leaves=4,
)


def floats(*shape):
    return arrays.arrays(np.float32, shape, elements=NUMBERS)


@hypothesis.given(floats(3, 5), arrays.arrays(int, 3, elements=st.integers(0, 5)), SHARES)
def test_a_return_is_the_discounted_sum_up_to_the_sequence_s_end(reward, lengths, gamma):
    expected = [
        [sum(gamma ** (k - t) * float(row[k]) for k in range(t, length)) for t in range(5)]
        for row, length in zip(reward, lengths, strict=True)
    ]
    np.testing.assert_allclose(discount_reward(reward, lengths, gamma), expected, atol=1e-4)


@hypothesis.given(floats(5, 3), floats(4, 3), SHARES)
def test_with_lambda_1_an_advantage_is_the_bootstrapped_return_less_the_value(values, rewards, gamma):
    ahead = np.vstack([rewards, values[-1:]]).astype(float)
    returns = [gamma ** np.arange(5 - t) @ ahead[t:] for t in range(4)]
    advantages = generalized_advantage_estimation(values[:-1], values[-1], np.full((4, 3), gamma), rewards)
    np.testing.assert_allclose(advantages, returns - values[:-1], atol=1e-3)


@hypothesis.given(floats(2, 3, 30), st.integers(0, 29))
@hypothesis.example(np.arange(180, dtype=np.float32).reshape(2, 3, 30) % 7, 27)
def test_dropping_the_largest_atoms_leaves_the_rest_even_with_ties(atoms, count):
    left = without_largest(tf.constant(atoms), count)
    np.testing.assert_array_equal(np.sort(left), np.sort(atoms)[..., : 30 - count])


@hypothesis.given(
    st.integers(1, 30).flatmap(lambda n: st.tuples(floats(n, 3), st.lists(st.integers(0, 4), min_size=n)))
)
def test_each_model_s_sums_are_those_of_its_own_rows(drawn):
    rows, model = drawn[0].astype(float), np.int32(drawn[1][: len(drawn[0])])
    sums = ridge.add_rows(specs.zeros(ridge.sums_spec(2), 5), rows[:, :2], rows[:, 2], model)
    products = np.einsum("bm,bi,bj->mij", np.eye(5)[model], rows, rows)
    for ours, theirs in zip(sums, (products[:, :2, :2], products[:, 2, :2], products[:, 2, 2]), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8)


@hypothesis.given(NESTS, st.integers(1, 4))
def test_a_batch_conforms_to_its_spec_as_lists_and_not_with_another_size(spec, size):
    zeros = specs.zeros(spec, size)
    conformed = specs.conform(tf.nest.map_structure(lambda x: x.numpy().tolist(), zeros), spec, "x", size)
    assert tf.nest.map_structure(tf.TensorSpec.from_tensor, conformed) == specs.batched(spec, size)
    with pytest.raises(ValueError, match="x must have shape"):
        specs.conform(zeros, spec, "x", size + 1)


@hypothesis.given(NUMBERS, NUMBERS, SHAPES)
def test_bounds_are_refused_exactly_when_they_are_out_of_order(low, high, shape):
    if low > high:
        with pytest.raises(ValueError, match="is above maximum"):
            specs.BoundedTensorSpec(shape, tf.float32, low, high)
    else:
        spec = specs.BoundedTensorSpec(shape, tf.float32, low, high)
        assert spec == specs.BoundedTensorSpec(shape, tf.float32, np.full(shape, low), np.full(shape, high))


@hypothesis.given(st.integers(1, 3), st.integers(3, 6), st.integers(3, 14), st.integers(1, 3))
def test_replay_keeps_what_a_deque_does_and_samples_only_runs_of_that(members, length, steps, window):
    spec = specs.trajectory_spec(specs.time_step_spec(tf.TensorSpec([])), tf.TensorSpec([], tf.int64))
    replay, kept = ReplayBuffer(spec, members, max_length=length), collections.deque(maxlen=length)
    for step in range(steps):
        kept.append(100.0 * np.arange(members) + step)
        ones = np.ones(members, np.int32)
        replay.add_batch(Trajectory(ones, kept[-1], ones, (), ones, kept[-1], ones))
    held = np.transpose(kept)
    np.testing.assert_array_equal(replay.gather_all().observation, held)
    runs = {tuple(row[t : t + window]) for row in held for t in range(len(kept) - window + 1)}
    assert set(map(tuple, replay.sample(500, window).observation.numpy())) == runs


WORDS = st.sampled_from(["red", "dark blue", 'say "hi"', "a,b;c", "größe", "two\nlines"])


@hypothesis.given(
    st.lists(st.tuples(NUMBERS, WORDS, st.integers(-3, 9), NUMBERS), min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.permutations(range(4)),
    st.sampled_from([str.lower, str.upper]),
    st.booleans(),
)
def test_a_csv_file_reads_back_as_its_rows_however_it_was_saved(
    tmp_path_factory, rows, separator, newline, order, case, untidy
):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    lines = [
        [line[place] for place in order] for line in [list(map(case, ["size", "colour", "action", "reward"])), *rows]
    ]
    with path.open("w", newline="", encoding="utf-8-sig" if untidy else "utf-8") as file:
        spaced = itertools.chain([["Monday's export"]], *([line, []] for line in lines))
        csv.writer(file, delimiter=separator, lineterminator=newline).writerows(spaced if untidy else lines)
    log, (size, colour, action, reward) = Log(path, ["size", "colour"]), zip(*rows, strict=True)
    np.testing.assert_allclose([log.observation[:, 0], log.reward], [size, reward], rtol=1e-6)
    assert tuple(log.schema.columns[1].vocabulary[int(code)] for code in log.observation[:, 1]) == colour
    assert tuple(log.schema.actions[arm] for arm in log.action) == action


@hypothesis.given(st.text(",;\n\"' .-01ae\0", max_size=30))
def test_any_text_below_a_header_is_read_as_finite_numbers_or_refused_by_name(tmp_path_factory, text):
    (path := tmp_path_factory.mktemp("log") / "log.csv").write_text(f"observation,action,reward\n1,0,1\n{text}")
    try:
        log = Log(path)
    except ValueError as error:
        assert str(error).startswith(f"{path}: ")
    else:
        assert np.isfinite([log.observation[:, 0], log.reward]).all()
