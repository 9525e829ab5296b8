"""Tiny environments, policies and runs that several test files use."""

import contextlib
import os
import shutil
import subprocess
import sys
from unittest import mock

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tfrl
from tfrl import ffi
from tfrl.agents import DqnAgent
from tfrl.environments import CartPole, CompiledEnvironment
from tfrl.execution import Compiler
from tfrl.networks import DiscreteQRQFunction, VectorEncoder
from tfrl.policies import Policy
from tfrl.specs import BoundedTensorSpec, TensorSpec, time_step_spec
from tfrl.training.evaluator import Evaluator
from tfrl.training.log_feed import default_feed
from tfrl.training.loop import TrainingLoop
from tfrl.training.run_folder import RunFolder

PYTHON_WORLD_MODE = "xla" if ffi.AVAILABLE else "python"
TWO_ACTIONS = BoundedTensorSpec([], tf.int64, 0, 1)
_RANDOM = np.random.default_rng(0)
# Windows of two steps: one that goes on, one truncated, one terminated, and a boundary step.
EXPERIENCE = tfrl.Trajectory(
    step_type=tf.constant([[0, 1], [1, 2], [1, 2], [2, 0]] * 2),
    observation=tf.constant(_RANDOM.normal(size=(8, 2, 6)), tf.float32),
    action=tf.constant(_RANDOM.integers(0, 3, (8, 2))),
    policy_info=(),
    next_step_type=tf.constant([[1, 1], [2, 0], [2, 0], [0, 1]] * 2),
    reward=tf.constant(_RANDOM.normal(size=(8, 2)), tf.float32),
    discount=tf.constant([[1.0, 1], [1, 1], [0, 1], [1, 1]] * 2),
)


class Adder(CompiledEnvironment):
    """Adds each action to the state, and terminates at 3 or more."""

    def __init__(self, batch_size=1):
        super().__init__(TensorSpec([], tf.int32), BoundedTensorSpec([], tf.int32, 1, 2), None, batch_size)

    def initial_state(self, random):
        return tf.zeros([self.batch_size], tf.int32)

    def transition(self, state, action, random):
        return state + action, tf.ones([self.batch_size]), state + action >= 3


class Alternator(Policy):
    """Plays 1, 2, 1, ... and starts again with each episode."""

    def __init__(self, env):
        super().__init__(env.time_step_spec(), env.action_spec(), TensorSpec([], tf.int32))

    def _action(self, time_step, policy_state):
        played = tf.where(time_step.is_first(), 0, policy_state)
        return tfrl.PolicyStep(played % 2 + 1, played + 1)


class Constant(Policy):
    def __init__(self, env, action=0):
        super().__init__(env.time_step_spec(), env.action_spec())
        self._value = tf.constant(action, env.action_spec().dtype)

    def _action(self, time_step, policy_state):
        return tfrl.PolicyStep(tf.fill([tf.size(time_step.reward), *self.action_spec.shape], self._value))


class Probe(CompiledEnvironment):
    """The observation is [a coin tossed at reset, steps taken]. `pay(coin, steps, action)` gives the reward."""

    def __init__(self, pay, length=1, time_limit=None, shows_steps=True, batch_size=1, continuous=False):
        self._pay, self._length, self._shown = pay, length, [1.0, float(shows_steps)]
        super().__init__(
            TensorSpec([2]),
            BoundedTensorSpec([], tf.float32, 0, 1) if continuous else TWO_ACTIONS,
            time_limit,
            batch_size,
        )

    def initial_state(self, random):
        return tf.cast(random.integers([self.batch_size, 1], 2), tf.float32) * [1.0, 0.0]

    def transition(self, state, action, random):
        coin, steps = tf.unstack(state, axis=1)
        reward = self._pay(coin, steps, tf.cast(action, tf.float32)) + tf.zeros_like(coin)
        return state + tf.constant([0.0, 1.0]), reward, steps + 1 >= self._length

    def observe(self, state):
        return state * self._shown


class Counter(gymnasium.Env):
    """Shows 10 · name + steps taken, pays the same, and ends after `length` steps. It keeps the actions it got."""

    observation_space = gymnasium.spaces.Box(0, 1000, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3, name=0, truncates=False):
        self.length, self.name, self.truncates, self.actions = length, name, truncates, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        assert self.steps < self.length
        assert self.action_space.contains(action)
        self.actions.append(action)
        self.steps += 1
        ended = self.steps == self.length
        return self.observe(), 10.0 * self.name + self.steps, ended and not self.truncates, ended and self.truncates, {}

    def observe(self):
        return np.float32([10 * self.name + self.steps])


def small_agent(env, **options):
    head = {"q_network": lambda encoder, n: DiscreteQRQFunction(encoder, n, 5), "encoder": VectorEncoder((12,))}
    return DqnAgent(env.time_step_spec(), env.action_spec(), **head | options)


def small_trainer(root_dir, env=None, agent=None, feed=None, **options):
    env = env or CartPole(time_limit=30)
    agent = agent or small_agent(env, target_update_period=7)
    defaults = {
        "feed": tfrl.ReplayFeed(env, agent, **{"capacity": 300, "batch_size": 8, "warmup_steps": 40} | (feed or {})),
        "log_interval": 100,
        "eval_interval": None,
        "eval_episodes": 3,
        "final_episodes": 3,
        "progress": False,
    }
    return tfrl.Trainer(env, agent, root_dir, **defaults | options)


@contextlib.contextmanager
def no_exports():
    """For runs whose export and curve nobody reads. Making them takes about as long as compiling the loop."""
    with (
        mock.patch.multiple(Evaluator, export=lambda *_: None, score_export=lambda *_: {}),
        mock.patch("tfrl.training.summary.draw_curve"),
    ):
        yield


def ridge_weights(x, arm, reward, arms, weight=1.0, ridge=1.0):
    """[A,D], as one regression: a free intercept for all the arms, and each arm's penalised weights on top of it."""
    design = np.c_[(np.eye(arms)[arm][:, :, None] * x[:, None]).reshape(len(x), -1), np.ones(len(x))]
    penalty = np.diag([ridge] * (design.shape[1] - 1) + [0])
    *own, shared = np.linalg.solve(design.T * weight @ design + penalty, design.T * weight @ reward)
    return np.reshape(own, (arms, -1)) + shared * np.eye(x.shape[1])[-1]


def with_variants(cases, *variants):
    """Both as parameters, each once. The variants are left to `make long-test`."""
    usual = [case for case in cases if case not in variants]
    return usual + [pytest.param(case, marks=pytest.mark.variant) for case in variants]


def run_again(trainer, root, steps):
    """Takes a finished trainer from its first checkpoint to `steps`, in another folder. That saves compiling."""
    (root / "checkpoints").mkdir(parents=True)
    shutil.copy(trainer.folder.checkpoints / "step-000000000000.h5", root / "checkpoints")
    trainer._keeper.folder = RunFolder(root)
    return trainer.run(steps)


def in_copy(trainer, source, root):
    """The trainer, restored from a copy of the run folder `source`. That saves compiling too."""
    trainer._keeper.folder = RunFolder(shutil.copytree(source, root, dirs_exist_ok=True))
    trainer.restore()
    return trainer


def trained(env, agent, steps, feed=None):
    """The loop alone, with no run folder."""
    loop = TrainingLoop(env, agent, feed or default_feed(env, agent)(env, agent), ())
    loop.compile(Compiler())(tf.constant(steps, tf.int64))
    loop.faults.raise_first()
    return loop


def bandit(kind, observation, arms, **options):
    """A bandit agent for an observation spec, or for that many features."""
    spec = TensorSpec([observation]) if isinstance(observation, int) else observation
    return kind(time_step_spec(spec), BoundedTensorSpec([], tf.int32, 0, arms - 1), **options)


def snapshot(holder):
    return {name: variable.numpy() for name, variable in holder.variables.items()}


def stacked(nests, axis=0):
    return tf.nest.map_structure(lambda *leaves: np.stack(leaves, axis), *nests)


def clean_environment():
    """Environment variables without the tests' own settings for TensorFlow and XLA."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("TF_", "XLA_"))}


def python(*arguments, **options):
    """Runs Python in another process, and returns what it printed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
