import copy

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl import specs


def test_the_protocol_has_tf_agents_field_order():
    assert tfrl.TimeStep._fields == ("step_type", "reward", "discount", "observation")
    assert tfrl.PolicyStep._fields == ("action", "state", "info")
    assert (
        " ".join(tfrl.Trajectory._fields) == "step_type observation action policy_info next_step_type reward discount"
    )
    assert (tfrl.StepType.FIRST, tfrl.StepType.MID, tfrl.StepType.LAST) == (0, 1, 2)


def test_bounded_specs_compare_by_their_bounds_and_survive_a_copy():
    spec = specs.BoundedTensorSpec([2], tf.float32, [0, -2], [5, 1])
    assert spec == copy.deepcopy(spec)
    assert hash(spec) == hash(copy.deepcopy(spec))
    assert spec != specs.BoundedTensorSpec([2], tf.float32, [0, -2], [5, 2])
    assert spec.is_compatible_with(tf.zeros([2]))


@pytest.mark.parametrize(("low", "high", "cause"), [(2, 1, "above maximum"), ([[0, 0]] * 3, 1, "do not broadcast")])
def test_bad_bounds_are_refused(low, high, cause):
    with pytest.raises(ValueError, match=cause):
        specs.BoundedTensorSpec([2], tf.float32, low, high)


def test_conform_casts_lists_and_arrays_without_losing_precision():
    spec = {"a": specs.TensorSpec([2], tf.float64), "b": specs.TensorSpec([], tf.int32)}
    values = specs.conform({"b": np.array([1]), "a": [[0.1, 0.2]]}, spec, "x")
    assert values["a"].numpy().tolist() == [[0.1, 0.2]]
    assert values["b"].dtype == tf.int32


@pytest.mark.parametrize(("value", "cause"), [(1, r"shape \(3,\)"), ([1, 2], r"got \(2,\)"), ([0.5] * 3, "integers")])
def test_conform_names_what_is_wrong(value, cause):
    with pytest.raises(ValueError, match=f"action must .*{cause}"):
        specs.conform(value, specs.TensorSpec([], tf.int64), "action", batch_size=3)


def test_a_spec_made_from_another_keeps_its_bounds():
    bounded = specs.BoundedTensorSpec([2], tf.float32, [0, -1], 0.5)
    assert specs.BoundedTensorSpec.from_spec(bounded) == bounded


def test_a_tuple_of_another_length_is_named():
    with pytest.raises(ValueError, match="step/info must have the 1 parts"):
        specs.conform(
            tfrl.PolicyStep([1.0], (), ()), tfrl.PolicyStep(tf.TensorSpec([]), (), (tf.TensorSpec([]),)), "step"
        )
