import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfrl import TimeStep, specs
from tfrl.faults import Fault
from tfrl.networks import QFunctionOutput
from tfrl.policies import EpsilonGreedyPolicy, GreedyPolicy
from tfrl.trajectories import restart


def greedy(q_values=tf.identity):
    """For the actions -1, 0, 1 and 2. By default the observation is their values."""
    step_spec, action_spec = specs.time_step_spec(tf.TensorSpec([4])), specs.BoundedTensorSpec([], tf.int32, -1, 2)
    return GreedyPolicy(step_spec, action_spec, lambda x, training: QFunctionOutput(q_values(x)))


def test_the_best_action_is_in_the_spec_s_units(compiled):
    step = compiled(greedy().action)(restart(tf.constant([[5.0, 1, 2, 3], [0, 1, 2, 3], [0, 4, 4, 3]])))
    assert step.action.numpy().tolist() == [-1, 2, 0]
    assert step.action.dtype == tf.int32


def test_nan_values_are_not_skipped():
    with pytest.raises(Fault, match="q_values is NaN"):
        greedy(tf.sqrt).action(restart(tf.constant([[0.0, -1, 2, 3]])))
    with pytest.raises(Fault, match="observation is NaN"):
        greedy(tf.zeros_like).action(restart(tf.constant([[0, math.nan, 2, 3]])))


def test_exploration_is_uniform_and_new_on_every_call(compiled):
    act, time_step = compiled(EpsilonGreedyPolicy(greedy(), 0.2).action), restart(tf.one_hot([2] * 40_000, 4))
    first, second = act(time_step).action, act(time_step).action
    np.testing.assert_allclose(np.bincount(first + 1) / 40_000, [0.05, 0.05, 0.85, 0.05], atol=0.006)
    assert np.any(first != second)


def test_the_schedule_counts_steps_over_the_batch_and_no_boundary_steps():
    policy = EpsilonGreedyPolicy(greedy(), keras.optimizers.schedules.PolynomialDecay(1.0, 10, 0.0))
    policy.action(TimeStep([0, 1, 2, 1], [0] * 4, [1] * 4, np.zeros((4, 4))))
    assert policy.epsilon.numpy() == pytest.approx(0.7)


def test_arrays_and_tensors_of_any_batch_size_share_one_trace():
    traces = []
    policy = EpsilonGreedyPolicy(greedy(lambda x: traces.append(x.shape) or x), 0.1)
    for size in range(1, 60):
        arrays = TimeStep(np.zeros(size, int), np.zeros(size), np.ones(size), np.ones((size, 4)))
        assert policy.action(arrays).action.shape == policy.action(restart(tf.ones([size, 4]))).action.shape == [size]
    assert traces == [[None, 4]]


def test_a_schedule_that_starts_at_a_whole_number_is_not_rounded():
    policy = EpsilonGreedyPolicy(greedy(), keras.optimizers.schedules.PolynomialDecay(1, 2, 0.05))
    policy.action(restart(np.zeros((2, 4))))
    assert policy.epsilon.numpy() == pytest.approx(0.05)
