import random

import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl.agents.bandits import LinearUCBAgent
from tfrl.environments.bandits import EnvironmentDynamics, NonStationaryStochasticEnvironment
from tfrl.faults import Fault


class Clock(EnvironmentDynamics):
    """Written with properties, as for TF-Agents. Arm 1 pays the time."""

    batch_size = property(lambda self: 3)
    observation_spec = property(lambda self: tf.TensorSpec([1]))
    action_spec = property(lambda self: tfrl.specs.BoundedTensorSpec([], tf.int32, 0, 1))

    def observation(self, t):
        return self.random.uniform([3, 1])

    def reward(self, observation, t):
        return tf.cast(t, tf.float32) * tf.constant([[0.0, 1.0]] * 3)


def test_time_advances_by_the_batch_size():
    env = NonStationaryStochasticEnvironment(Clock())
    assert [env.step([0, 1, 1]).reward.numpy().tolist() for _ in range(3)] == [[0, 0, 0], [0, 3, 3], [0, 6, 6]]


def test_dynamics_that_do_not_know_regret_are_scored_by_reward(tmp_path):
    env = NonStationaryStochasticEnvironment(Clock())
    summary = tfrl.Trainer(env, LinearUCBAgent(env.time_step_spec(), env.action_spec()), tmp_path).run(300)
    assert "regret_per_decision" not in summary
    assert summary["reward_per_decision"] > 140


def test_an_arm_out_of_range_and_a_reward_of_the_wrong_shape_are_named():
    class Flat(Clock):
        def reward(self, observation, t):
            return tf.zeros([3])

    with pytest.raises(Fault, match="out of range"):
        NonStationaryStochasticEnvironment(Clock()).step([0, 2, 0])
    with pytest.raises(ValueError, match=r"\[B,A\] = \(3, 2\); got \(3,\)"):
        NonStationaryStochasticEnvironment(Flat()).step([0, 0, 0])


def test_the_optimum_leaves_out_masked_arms():
    class Known(Clock):
        def expected_reward(self, observation):
            return tf.constant([[1.0, 5.0]] * 2)

    observation = {"mask": tf.constant([[1, 0], [1, 1]])}
    assert Known().compute_optimal_reward(observation).numpy().tolist() == [1, 5]
    assert Known().compute_optimal_action(observation).numpy().tolist() == [0, 1]


@pytest.mark.parametrize("shape", [[1, 2], [3, 3], [2]])
def test_expected_rewards_of_the_wrong_shape_are_named(shape):
    class Known(Clock):
        def expected_reward(self, observation):
            return np.zeros(shape)

    env = NonStationaryStochasticEnvironment(Known())
    with pytest.raises(ValueError, match=r"expected_reward must have shape \[B,A\]"):
        env.compute_expected_reward(env.current_time_step().observation, tf.zeros([3], tf.int32))


@pytest.mark.parametrize("source", [np.random, np.random.default_rng(0), random])
def test_a_draw_that_compiling_would_freeze_is_refused(source):
    class Drawn(Clock):
        def reward(self, observation, t):
            return tf.fill([3, 2], self.source.random())

    (dynamics := Drawn()).source = source
    env = NonStationaryStochasticEnvironment(dynamics)
    assert env.step([0, 0, 0]).reward[0] != env.step([0, 0, 0]).reward[0]
    with pytest.raises(ValueError, match="only once"):
        tf.function(lambda: env.step([0, 0, 0]))()


def test_a_layer_that_is_built_while_tracing_is_no_such_draw():
    class Modelled(Clock):
        def reward(self, observation, t):
            return self.model(observation)

    (dynamics := Modelled()).model = tfrl.networks.VectorEncoder((2,))
    env = NonStationaryStochasticEnvironment(dynamics)
    assert tf.function(lambda: env.step([0, 0, 0]))().reward.shape == [3]
