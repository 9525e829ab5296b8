import numpy as np
import pytest
import tensorflow as tf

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
