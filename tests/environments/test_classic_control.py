import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import stacked
from tfrl.environments import Acrobot, CartPole, MountainCar, Pendulum
from tfrl.environments.spaces import spec_of
from tfrl.faults import Fault

# Each environment's twin, and a rule for actions that reaches the goal, the walls or the speed limits.
TWINS = {
    CartPole: ("CartPole-v1", lambda x: int(x[2] + x[3] > -0.1)),
    Acrobot: ("Acrobot-v1", lambda x: 2 * int(x[5] > 0)),
    MountainCar: ("MountainCar-v0", lambda x: 2 * int(x[1] >= 0)),
    Pendulum: ("Pendulum-v1", lambda x: np.float32([3 * np.sign(x[2])])),
}
each = pytest.mark.parametrize("kind", TWINS)


@each
def test_specs_and_time_limit_are_gymnasium_s(kind):
    ours, theirs = kind(), gymnasium.make(TWINS[kind][0])
    assert ours.observation_spec() == spec_of(theirs.observation_space)
    assert ours.action_spec() == spec_of(theirs.action_space)
    assert ours.time_limit == theirs.spec.max_episode_steps


@each
def test_every_step_matches_gymnasium_s(kind, compiled):
    """Each step starts from Gymnasium's state, since rounding grows without bound in a chaotic system."""
    name, rule = TWINS[kind]
    theirs, steps = gymnasium.make(name), []
    theirs.action_space.seed(0)
    observation, _ = theirs.reset(seed=0)
    for t in range(3000):
        state = np.float32(theirs.unwrapped.state)
        action = theirs.action_space.sample() if t % 7 == 0 or t > 2500 else rule(observation)
        observation, reward, terminated, truncated, _ = theirs.step(action)
        steps.append((state, np.asarray(action), observation, np.float32(reward), np.bool_(terminated)))
        if terminated or truncated:
            observation, _ = theirs.reset()
    states, actions, observations, rewards, terminals = stacked(steps)
    assert terminals.any() or kind is Pendulum

    class Placed(kind):
        def initial_state(self, random):
            return tf.constant(states)

    got = compiled(Placed(len(states)).step)(tf.constant(actions))
    np.testing.assert_allclose(got.observation, observations, atol=2e-4 if kind is Acrobot else 2e-5)
    np.testing.assert_allclose(got.reward, rewards, atol=1e-4)
    np.testing.assert_array_equal(got.is_last(), terminals)
    np.testing.assert_array_equal(got.discount, ~terminals)


@each
def test_a_short_rollout_stays_with_gymnasium_s(kind):
    (name, rule), ours = TWINS[kind], kind()
    theirs = gymnasium.make(name)
    theirs.reset()
    theirs.unwrapped.state = np.float64(ours.variables["_state/_values"][0])
    observation = ours.current_time_step().observation[0].numpy()
    for _ in range(25):
        action = rule(observation)
        observation = theirs.step(action)[0]
        np.testing.assert_allclose(ours.step([action]).observation[0], observation, atol=1e-3)


@each
def test_first_observations_have_gymnasium_s_spread(kind):
    theirs = gymnasium.make(TWINS[kind][0])
    expected, got = np.array([theirs.reset(seed=n)[0] for n in range(3000)]), kind(3000).reset().observation.numpy()
    levels = [0, 0.25, 0.75, 1]
    gap = np.abs(np.quantile(got, levels, axis=0) - np.quantile(expected, levels, axis=0))
    assert np.all(gap <= 0.06 * np.ptp(expected, axis=0))


def test_truncation_keeps_the_discount_and_the_next_step_resets(compiled):
    env = MountainCar(time_limit=2)
    step = compiled(env.step)
    steps = stacked([step(tf.constant([2])) for _ in range(6)])
    assert steps.step_type[:, 0].tolist() == [1, 2, 0] * 2
    assert steps.reward[:, 0].tolist() == [-1, -1, 0] * 2
    assert steps.discount.all()
    assert steps.observation[2, 0, 1] == 0
    assert steps.observation[2, 0, 0] != steps.observation[5, 0, 0]


def test_a_seed_fixes_the_batch_and_members_differ():
    first, again, other = (CartPole(3, seed).current_time_step().observation.numpy() for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique([first, other])) == 24


def test_a_clone_shares_no_state():
    env = CartPole(time_limit=9)
    twin = env.clone(4)
    assert (twin.batch_size, twin.time_limit, env.batch_size) == (4, 9, 1)
    assert not {id(v) for v in env.variables.values()} & {id(v) for v in twin.variables.values()}


@pytest.mark.parametrize(("kind", "action", "cause"), [(CartPole, [2], "out of range"), (Pendulum, [[np.nan]], "NaN")])
def test_a_bad_action_is_refused(kind, action, cause):
    with pytest.raises(Fault, match=cause):
        kind().step(action)
