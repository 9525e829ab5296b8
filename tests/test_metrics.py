import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Constant
from tfrl import metrics
from tfrl.drivers import PyDriver
from tfrl.environments import CartPole, Pendulum
from tfrl.trajectories import PolicyStep, from_transition


@pytest.mark.parametrize("buffer_size", [2, 50, 200])
def test_metrics_match_plain_bookkeeping(compiled, buffer_size):
    env, seen = CartPole(batch_size=5, time_limit=10), []  # Five can end at once, which overflows a ring of two.
    PyDriver(env, Constant(env), [seen.append], max_steps=150).run()
    seen = [t._replace(reward=t.reward * np.float32([1, 2, 3, 4, 5])) for t in seen]
    observers = [
        metrics.EnvironmentSteps(),
        metrics.NumberOfEpisodes(),
        metrics.AverageReturnMetric(batch_size=5, buffer_size=buffer_size),
        metrics.AverageEpisodeLengthMetric(batch_size=5, buffer_size=buffer_size),
    ]
    observe = compiled(lambda trajectory: [observer(trajectory) for observer in observers])
    rewards, episodes, steps = [[] for _ in range(5)], [], 0
    for trajectory in seen:
        observe(tf.nest.map_structure(tf.constant, trajectory))
        for member in np.flatnonzero(trajectory.step_type != 2):
            steps += 1
            rewards[member].append(trajectory.reward[member])
            if trajectory.next_step_type[member] == 2:
                episodes.append(rewards[member])
                rewards[member] = []
        latest = episodes[-buffer_size:] or [[]]
        expected = [steps, len(episodes), np.mean([sum(e) for e in latest]), np.mean([len(e) for e in latest])]
        np.testing.assert_allclose([observer.result() for observer in observers], expected, rtol=1e-6)
    for observer in observers:
        observer.reset()
        assert observer.result() == 0


def test_a_batch_of_another_size_is_refused():
    env = Pendulum(batch_size=3)
    action = tf.zeros([3, 1])
    with pytest.raises(ValueError, match="batch_size 1"):
        metrics.AverageReturnMetric()(from_transition(env.reset(), PolicyStep(action), env.step(action)))


def test_a_reset_leaves_a_network_that_the_metric_holds_alone():
    env, baseline = CartPole(), keras.Sequential([keras.layers.Dense(1), keras.layers.Reshape(())])
    metric, action = metrics.RegretMetric(baseline), tf.zeros([1], tf.int64)
    metric(from_transition(env.reset(), PolicyStep(action), env.step(action)))
    weights = baseline.get_weights()
    assert metric.has_result()
    metric.reset()
    assert not metric.has_result()
    np.testing.assert_equal(baseline.get_weights(), weights)
