import numpy as np
import pytest
import tensorflow as tf

from tfrl.training import checkpoint_file, checkpoints


def test_variables_of_every_size_and_type_come_back_and_empty_blocks_take_no_disk(tmp_path):
    large = np.zeros((700_001, 9), np.float32)
    large[:10], large[-1] = 3, -0.0
    values = {"a/large": large, "a/flag": np.array([True, False]), "count": np.int64(2**62), "kind": np.uint32([7])}
    path = checkpoints.save(tmp_path, 5, {name: tf.Variable(x) for name, x in values.items()}, {"rows": [0.1]})
    fresh = {name: tf.Variable(np.ones_like(x)) for name, x in values.items()}
    checkpoint_file.restore(path, fresh)
    assert all(fresh[name].numpy().tobytes() == x.tobytes() for name, x in values.items())
    assert checkpoint_file.read_record(path) == {"rows": [0.1]}
    assert path.stat().st_size < large.nbytes / 2


def test_the_newest_two_are_kept_and_other_files_are_not_touched(tmp_path):
    (tmp_path / "step-best.h5").touch()
    for steps in (9, 10, 200):
        checkpoints.save(tmp_path, steps, {"x": tf.Variable(1.0)}, {})
    assert sorted(path.stem for path in tmp_path.iterdir()) == ["step-000000000010", "step-000000000200", "step-best"]
    assert checkpoints.latest(tmp_path).stem == "step-000000000200"


def test_a_save_that_fails_leaves_the_one_before(tmp_path):
    first = checkpoints.save(tmp_path, 1, {"x": tf.Variable(1.0)}, {})
    with pytest.raises(TypeError):
        checkpoints.save(tmp_path, 2, {"x": tf.Variable(2.0)}, {"not JSON": object()})
    assert checkpoints.latest(tmp_path) == first


def test_a_checkpoint_that_does_not_fit_changes_nothing(tmp_path):
    path, x = checkpoints.save(tmp_path, 1, {"x": tf.Variable(1.0)}, {}), tf.Variable(5.0)
    with pytest.raises(ValueError, match="y is absent there"):
        checkpoint_file.restore(path, {"x": x, "y": tf.Variable(0.0)})
    assert x == 5


def test_a_folder_with_no_intact_checkpoint_is_refused_and_left_as_it_is(tmp_path):
    (path := checkpoints.save(tmp_path, 1, {"x": tf.Variable(1.0)}, {})).write_bytes(b"")
    with pytest.raises(OSError, match=r"every checkpoint in .* is damaged"):
        checkpoints.tidy(tmp_path)
    assert path.exists()
