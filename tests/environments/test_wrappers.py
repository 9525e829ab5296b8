import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests.worlds import Constant, Counter, Probe
from tfrl.data import ReplayBuffer
from tfrl.drivers import DynamicStepDriver
from tfrl.environments import ActionRepeat, Atari, FrameStack, GymnasiumEnvironment, Pendulum, PixelPendulum
from tfrl.specs import trajectory_spec


class Frames(Counter):
    """Shows 1, 2, 3, 4, and after a reset 9, 10 and so on."""

    first = -7

    def reset(self, **options):
        self.first += 8
        return super().reset(**options)

    def observe(self):
        return np.float32([self.first + self.steps])


def played(env, steps, capacity):
    spec, seen = trajectory_spec(env.time_step_spec(), env.action_spec()), []
    replay = ReplayBuffer(spec, env.batch_size, capacity, frame_stack=env.frame_stack)
    DynamicStepDriver(env, Constant(env), [replay.add_batch, seen.append], num_steps=steps).run()
    return np.stack([step.observation for step in seen], axis=1), replay


def test_the_worked_stacks_and_replay_s(compiled):
    (seen,), replay = played(FrameStack(GymnasiumEnvironment(Frames), 3), 4, 50)
    assert seen.tolist() == [[1, 1, 1], [1, 1, 2], [1, 2, 3], [2, 3, 4], [9, 9, 9]]
    np.testing.assert_equal(compiled(lambda: replay.sample(1, 5))().observation[0].numpy(), seen)


def test_images_are_stored_once_and_every_window_of_a_wrapped_ring_is_one_that_was_seen(compiled):
    env = FrameStack(PixelPendulum(batch_size=2, time_limit=5, size=9), 3)
    seen, replay = played(env, 36, capacity=22)
    assert max(variable.numpy().nbytes for variable in replay.variables.values()) == 22 * 81
    expected = {member[t : t + 4].tobytes() for member in seen[:, -9:] for t in range(6)}
    assert {window.tobytes() for window in compiled(lambda: replay.sample(200, 4))().observation.numpy()} == expected


def test_each_part_of_a_dict_is_stacked_by_its_rank():
    spaces = {"grey": gymnasium.spaces.Box(0, 9, (4, 5)), "pair": gymnasium.spaces.Box(0, np.float32([1, 2]))}

    class Parts(Counter):
        observation_space = gymnasium.spaces.Dict(spaces | {"kind": gymnasium.spaces.Discrete(4)})

        def observe(self):
            return {"grey": np.ones((4, 5)), "pair": np.float32([0, self.steps]), "kind": self.steps}

    env = FrameStack(GymnasiumEnvironment(Parts), 3)
    seen = env.step([0]).observation
    assert (seen["grey"].shape, seen["kind"].numpy().tolist()) == ((1, 4, 5, 3), [[0, 0, 1]])
    assert seen["pair"].numpy().tolist() == [[0, 0, 0, 0, 0, 1]]
    assert env.observation_spec()["pair"].maximum.tolist() == [1, 2] * 3


@pytest.mark.parametrize("truncates", [False, True])
@pytest.mark.parametrize("python", [False, True])
def test_a_repeated_action_adds_its_rewards_and_stops_with_the_episode(python, truncates):
    if python:
        env = GymnasiumEnvironment(lambda: Counter(5, truncates=truncates), action_repeat=3)
    else:
        env = ActionRepeat(Probe(lambda coin, steps, action: steps + 1, 99 if truncates else 5, 5), 3)
    steps = [env.clone(2).step([0, 0]), *(env.step([0]) for _ in range(3))]
    assert [(s.step_type[0], s.reward[0], s.discount[0], s.observation[0, -1]) for s in steps] == [
        (1, 6, 1, 3),
        (1, 6, 1, 3),
        (2, 9, float(truncates), 5),
        (0, 0, 1, 0),
    ]


def test_wrappers_keep_the_seed():
    def third_episode(seed):
        env = FrameStack(ActionRepeat(Pendulum(seed=seed, time_limit=2)))
        return [env.step([[0.0]]) for _ in range(4)][-1].observation.numpy().tolist()

    assert third_episode(1) == third_episode(1) != third_episode(2)
    with pytest.raises(ValueError, match="before any FrameStack"):
        ActionRepeat(FrameStack(Pendulum()))


def test_the_drawn_rod_points_where_the_pendulum_does():
    angles = np.float32([0, 1, 2.5, -2])
    images = PixelPendulum().observe(tf.stack([angles, angles], 1)).numpy()[..., 0].astype(float)
    up, left = (np.tensordot(images, 19.5 - index) for index in np.indices((40, 40)))
    np.testing.assert_allclose(np.arctan2(left, up), angles, atol=0.01)


def test_pong_gives_grey_frames_and_six_actions():
    env = Atari("Pong")
    frame = env.step([0]).observation
    assert (frame.shape, frame.dtype, env.action_spec().maximum) == ((1, 84, 84, 1), tf.uint8, 5)
    assert len(np.unique(frame)) > 2
    with pytest.raises(ValueError, match="Pung"):
        Atari("Pung")


def test_channels_that_come_first_are_stacked_last():
    space = gymnasium.spaces.Box(0, 255, (3, 40, 44), np.uint8, seed=0)
    frame = space.sample()
    turned = gymnasium.wrappers.TransformObservation(gymnasium.make("CartPole-v1"), lambda _: frame, space)
    stacked = FrameStack(GymnasiumEnvironment(lambda: turned), 2).step([0]).observation[0]
    np.testing.assert_array_equal(stacked, np.dstack([*frame, *frame]))
