"""The classic control tasks in float32, with the constants, rewards and time limits of Gymnasium's."""

import functools
import math
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl.environments.compiled import CompiledEnvironment
from tfrl.environments.gymnasium_members import picture
from tfrl.faults import check_counts
from tfrl.seeding import RandomStream
from tfrl.specs import BoundedTensorSpec

Outcome = tuple[tf.Tensor, tf.Tensor, tf.Tensor]


class _Classic(CompiledEnvironment):
    """Its state is that of Gymnasium's environment of the same name, which can therefore draw it."""

    gymnasium_id: str

    def draw(self, state: np.ndarray) -> np.ndarray:
        self._original.state = state
        return picture(self._original)

    @functools.cached_property
    def _original(self) -> Any:
        original = gymnasium.make(self.gymnasium_id).unwrapped
        original.reset()
        return original


class CartPole(_Classic):
    """CartPole-v1 (Barto, Sutton and Anderson, 1983). The state is position, speed, angle and spin."""

    gymnasium_id = "CartPole-v1"

    _TRACK, _LEAN = 2.4, math.radians(12)

    def __init__(self, batch_size: int = 1, seed: int = 0, time_limit: int | None = 500) -> None:
        observation = _within([2 * self._TRACK, math.inf, 2 * self._LEAN, math.inf])
        super().__init__(observation, _one_of(2), time_limit, batch_size, seed)

    def initial_state(self, random: RandomStream) -> tf.Tensor:
        return random.uniform([self.batch_size, 4], -0.05, 0.05)

    def transition(self, state: tf.Tensor, action: tf.Tensor, random: RandomStream) -> Outcome:
        gravity, total_mass, pole_mass, half_length = 9.8, 1.1, 0.1, 0.5
        _, speed, angle, spin = tf.unstack(state, axis=1)
        sin, cos = tf.sin(angle), tf.cos(angle)
        push = (tf.where(action == 1, 10.0, -10.0) + pole_mass * half_length * spin * spin * sin) / total_mass
        turn = (gravity * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos * cos / total_mass))
        acceleration = push - pole_mass * half_length * turn * cos / total_mass
        state += 0.02 * tf.stack([speed, acceleration, spin, turn], axis=1)
        fallen = (tf.abs(state[:, 0]) > self._TRACK) | (tf.abs(state[:, 2]) > self._LEAN)
        return state, tf.ones_like(speed), fallen


class Acrobot(_Classic):
    """Acrobot-v1 (Sutton, 1996). The state is the two joints' angles, then their spins."""

    gymnasium_id = "Acrobot-v1"

    _TOP_SPINS = np.array([4 * math.pi, 9 * math.pi], np.float32)

    def __init__(self, batch_size: int = 1, seed: int = 0, time_limit: int | None = 500) -> None:
        super().__init__(_within([1, 1, 1, 1, *self._TOP_SPINS]), _one_of(3), time_limit, batch_size, seed)

    def initial_state(self, random: RandomStream) -> tf.Tensor:
        return random.uniform([self.batch_size, 4], -0.1, 0.1)

    def transition(self, state: tf.Tensor, action: tf.Tensor, random: RandomStream) -> Outcome:
        torque, dt = tf.cast(action, tf.float32) - 1, 0.2
        slopes = [self._slope(state, torque)]  # One fourth-order Runge-Kutta step.
        for reach in (dt / 2, dt / 2, dt):
            slopes.append(self._slope(state + reach * slopes[-1], torque))
        state += dt / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        angles, spins = _wrapped(state[:, :2]), tf.clip_by_value(state[:, 2:], -self._TOP_SPINS, self._TOP_SPINS)
        above_the_bar = -tf.cos(angles[:, 0]) - tf.cos(angles[:, 0] + angles[:, 1]) > 1
        return tf.concat([angles, spins], axis=1), tf.where(above_the_bar, 0.0, -1.0), above_the_bar

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        shoulder, elbow, *spins = tf.unstack(state, axis=1)
        return tf.stack([tf.cos(shoulder), tf.sin(shoulder), tf.cos(elbow), tf.sin(elbow), *spins], axis=1)

    @staticmethod
    def _slope(state: tf.Tensor, torque: tf.Tensor) -> tf.Tensor:
        """The equations of motion, for links of unit mass, length and inertia with their mass centred halfway."""
        shoulder, elbow, shoulder_spin, elbow_spin = tf.unstack(state, axis=1)
        inertia, coupling, bend = 3.5 + tf.cos(elbow), 1.25 + 0.5 * tf.cos(elbow), 0.5 * tf.sin(elbow)
        outer_pull = 4.9 * tf.sin(shoulder + elbow)
        inner_pull = 14.7 * tf.sin(shoulder) + outer_pull - bend * elbow_spin * (elbow_spin + 2 * shoulder_spin)
        elbow_turn = torque + coupling / inertia * inner_pull - bend * tf.square(shoulder_spin) - outer_pull
        elbow_turn /= 1.25 - tf.square(coupling) / inertia
        shoulder_turn = -(coupling * elbow_turn + inner_pull) / inertia
        return tf.stack([shoulder_spin, elbow_spin, shoulder_turn, elbow_turn], axis=1)


class MountainCar(_Classic):
    """MountainCar-v0 (Moore, 1990). The state is position and speed."""

    gymnasium_id = "MountainCar-v0"

    _WALL, _END, _TOP_SPEED = -1.2, 0.6, 0.07

    def __init__(self, batch_size: int = 1, seed: int = 0, time_limit: int | None = 200) -> None:
        observation = BoundedTensorSpec([2], tf.float32, [self._WALL, -self._TOP_SPEED], [self._END, self._TOP_SPEED])
        super().__init__(observation, _one_of(3), time_limit, batch_size, seed)

    def initial_state(self, random: RandomStream) -> tf.Tensor:
        return random.uniform([self.batch_size, 2], [-0.6, 0.0], [-0.4, 0.0])

    def transition(self, state: tf.Tensor, action: tf.Tensor, random: RandomStream) -> Outcome:
        position, speed = tf.unstack(state, axis=1)
        speed += 0.001 * (tf.cast(action, tf.float32) - 1) - 0.0025 * tf.cos(3 * position)
        speed = tf.clip_by_value(speed, -self._TOP_SPEED, self._TOP_SPEED)
        position = tf.clip_by_value(position + speed, self._WALL, self._END)
        speed = tf.where((position == self._WALL) & (speed < 0), 0.0, speed)
        return tf.stack([position, speed], axis=1), -tf.ones_like(speed), (position >= 0.5) & (speed >= 0)


class Pendulum(_Classic):
    """Pendulum-v1. The state is the angle from upright and the spin. Torques beyond ±2 are clipped."""

    gymnasium_id = "Pendulum-v1"

    def __init__(self, batch_size: int = 1, seed: int = 0, time_limit: int | None = 200) -> None:
        super().__init__(_within([1, 1, 8]), _within([2]), time_limit, batch_size, seed)

    def initial_state(self, random: RandomStream) -> tf.Tensor:
        return random.uniform([self.batch_size, 2], [-math.pi, -1.0], [math.pi, 1.0])

    def transition(self, state: tf.Tensor, action: tf.Tensor, random: RandomStream) -> Outcome:
        angle, spin = tf.unstack(state, axis=1)
        torque = tf.clip_by_value(action[:, 0], -2.0, 2.0)
        cost = tf.square(_wrapped(angle)) + 0.1 * tf.square(spin) + 0.001 * tf.square(torque)
        spin = tf.clip_by_value(spin + 0.05 * (15 * tf.sin(angle) + 3 * torque), -8.0, 8.0)
        return tf.stack([_wrapped(angle + 0.05 * spin), spin], axis=1), -cost, tf.zeros_like(cost, tf.bool)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.cos(state[:, 0]), tf.sin(state[:, 0]), state[:, 1]], axis=1)


class PixelPendulum(Pendulum):
    """Pendulum, seen as a white rod on black: uint8 [size,size,1]. One frame does not show the spin, so stack them."""

    def __init__(self, batch_size: int = 1, seed: int = 0, time_limit: int | None = 200, size: int = 40) -> None:
        check_counts(8, size=size)
        self._size, image = size, BoundedTensorSpec([size, size, 1], tf.uint8, 0, 255)
        CompiledEnvironment.__init__(self, image, _within([2]), time_limit, batch_size, seed)

    def observe(self, state: tf.Tensor) -> tf.Tensor:
        angle, centred = state[:, 0, None, None, None], np.arange(self._size, dtype=np.float32) - (self._size - 1) / 2
        up, left = -centred[:, None, None], -centred[:, None]
        along, across = up * tf.cos(angle) + left * tf.sin(angle), left * tf.cos(angle) - up * tf.sin(angle)
        beyond = along - tf.clip_by_value(along, 0, 0.35 * self._size)
        cover = 0.06 * self._size + 0.5 - tf.sqrt(beyond * beyond + across * across)  # A soft edge shows small turns.
        return tf.cast(255 * tf.clip_by_value(cover, 0, 1), tf.uint8)


def _within(limits: list[float]) -> BoundedTensorSpec:
    return BoundedTensorSpec([len(limits)], tf.float32, np.negative(limits), limits)


def _one_of(n_actions: int) -> BoundedTensorSpec:
    return BoundedTensorSpec([], tf.int64, 0, n_actions - 1)


def _wrapped(angle: tf.Tensor) -> tf.Tensor:
    return angle - 2 * math.pi * tf.round(angle / (2 * math.pi))
