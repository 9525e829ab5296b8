import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tests.worlds import TWO_ACTIONS
from tfrl import specs
from tfrl.data import ReplayBuffer
from tfrl.faults import Fault

SPEC = specs.trajectory_spec(
    specs.time_step_spec({"time": tf.TensorSpec([]), "member": tf.TensorSpec([])}), TWO_ACTIONS
)


def filled(ticks, wrap=lambda add: add):
    replay = ReplayBuffer(SPEC, batch_size=3, capacity=22)  # Seven steps of each member.
    add = wrap(replay.add_batch)
    for tick in range(ticks):
        add(specs.zeros(SPEC, 3)._replace(observation={"time": tf.fill([3], float(tick)), "member": tf.range(3.0)}))
    return replay


@pytest.mark.parametrize(("ticks", "starts"), [(4, [0]), (6, [0, 1, 2]), (7, range(4)), (17, range(10, 14))])
def test_windows_are_consecutive_uniform_and_never_cross_the_ring_s_seam(compiled, ticks, starts):
    replay = filled(ticks, compiled)
    seen = compiled(lambda: replay.sample(12_000, 4))().observation
    assert np.all(np.diff(seen["time"]) == 1)
    assert np.all(np.diff(seen["member"]) == 0)
    pairs, counts = np.unique(np.stack([seen["time"][:, 0], seen["member"][:, 0]], 1), axis=0, return_counts=True)
    assert pairs.tolist() == [[start, member] for start in starts for member in range(3)]
    np.testing.assert_allclose(counts, counts.mean(), rtol=0.12)
    assert replay.num_frames() == 3 * min(ticks, 7)


def test_each_sample_is_new(compiled):
    replay = filled(7)
    sample = compiled(lambda: replay.sample(20, 2).observation["time"])
    assert np.any(sample() != sample())


def test_each_observation_is_stored_once_in_its_own_type():
    spec = specs.trajectory_spec(specs.time_step_spec(tf.TensorSpec([84, 84], tf.uint8)), TWO_ACTIONS)
    stored = sum(variable.numpy().nbytes for variable in ReplayBuffer(spec, capacity=100).variables.values())
    assert stored == 100 * (84 * 84 + 24) + 16


def test_too_little_data_or_room_is_an_error():
    with pytest.raises(Fault, match="fewer than the 4 steps"):
        filled(3).sample(1, 4)
    with pytest.raises(ValueError, match="capacity must be at least 24"):
        filled(9).sample(1, 8)


def counted(steps, **options):
    """A replay of two members that has seen `steps` steps. An observation is 10 · member + step."""
    spec = tfrl.specs.trajectory_spec(tfrl.specs.time_step_spec(tf.TensorSpec([])), tf.TensorSpec([]))
    replay = ReplayBuffer(spec, 2, **options)
    for step in range(steps):
        replay.add_batch(tfrl.specs.zeros(spec, 2)._replace(observation=[step, 10 + step]))
    return replay


def test_gather_all_gives_what_is_kept_oldest_first_until_it_is_cleared():
    assert counted(2, max_length=3).gather_all().observation.numpy().tolist() == [[0, 1], [10, 11]]
    replay = counted(5, max_length=3)
    assert tf.function(replay.gather_all)().observation.numpy().tolist() == [[2, 3, 4], [12, 13, 14]]
    replay.clear()
    assert replay.gather_all().observation.shape == (2, 0)


def test_a_dataset_gives_the_samples_of_the_replay_as_it_is_now():
    replay, twin = counted(4), counted(4)
    iterator = iter(replay.as_dataset(sample_batch_size=50, num_steps=3))
    for _ in range(2):
        windows, info = next(iterator)
        np.testing.assert_equal(windows.observation.numpy(), twin.sample(50, 3).observation.numpy())
        np.testing.assert_allclose(info.probabilities, 1 / (int(replay.num_frames()) - 4))
        for each in (replay, twin):
            each.add_batch(tfrl.specs.zeros(replay.data_spec, 2))
    assert [x.observation.shape for x, _ in replay.as_dataset(3).take(2)] == [[3], [3]]
    assert tf.function(lambda: next(iterator))()[0].observation.shape == [50, 3]
    assert next(iter(replay.as_dataset()))[0].observation.shape == []


def test_a_replay_of_another_batch_size_is_not_restored_though_it_has_as_many_rows(tmp_path):
    tfrl.save_state(filled(5), tmp_path / "replay.h5")
    with pytest.raises(ValueError, match=r"batch_size is \(3, 0\) there and \(7, 0\) here"):
        tfrl.restore_state(ReplayBuffer(SPEC, batch_size=7, capacity=21), tmp_path / "replay.h5")
