"""Whole episodes of a policy."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.environments import Environment
from tfrl.faults import FaultLog, check, check_counts, python_errors
from tfrl.seeding import derive_seed
from tfrl.specs import BoundedTensorSpec

LONGEST_EPISODE = 27_000  # Atari's customary half hour. It ends the evaluation of a task with no time limit.


class Rollouts:
    """Plays episodes on an environment that nothing else uses.

    Each member of the batch plays one episode a round. Taking the first episodes to end would favour short ones.

    Args:
        environment: Where to play.
        serve: From observations to a dict that holds `action`, like `Policy.serve`.
        compile_loop: Turns a function with no arguments into a faster one.
    """

    def __init__(
        self,
        environment: Environment,
        serve: Callable[[Any], dict[str, tf.Tensor]],
        compile_loop: Callable[[Callable[[], Any]], Callable[[], Any]] = lambda function: function,
    ) -> None:
        self._environment, self._serve, self._faults = environment, serve, FaultLog()
        with self._faults.recording():
            self._round = compile_loop(self._play)

    def score(self, episodes: int, seed: int) -> dict[str, Any]:
        """The mean and standard deviation of the undiscounted return, and how many episodes were cut short."""
        check_counts(1, episodes=episodes)
        rounds = []
        for number in range(math.ceil(episodes / self._environment.batch_size)):
            self._environment.reset(derive_seed(seed, f"round {number}"))
            with python_errors():
                rounds.append(self._round())
            self._faults.raise_first()
        returns, cut = (np.concatenate(part)[:episodes] for part in zip(*rounds, strict=True))
        return {
            "return_mean": float(returns.mean()),
            "return_std": float(returns.std()),
            "episodes": episodes,
            "episodes_cut_short": int(cut.sum()),
        }

    def _play(self) -> tuple[tf.Tensor, tf.Tensor]:
        def step(returns: tf.Tensor, playing: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            now, spec = self._environment.current_time_step(), self._environment.action_spec()
            action = self._serve(now.observation)["action"]
            if (
                isinstance(spec, BoundedTensorSpec) and spec.dtype.is_integer and spec.shape == []
            ):  # This is how an export answers an empty mask.
                check(
                    now.is_last() | (action != tf.cast(int(spec.minimum) - 1, action.dtype)), "a mask allows no action"
                )
                action = tf.where(now.is_last(), spec.minimum, action)
            time_step = self._environment.step(action)
            return returns + tf.cast(
                tf.where(playing, time_step.reward, 0.0), tf.float64
            ), playing & ~time_step.is_last()

        batch = [self._environment.batch_size]
        return tf.while_loop(
            lambda _, playing: tf.reduce_any(playing) & self._faults.clean(),
            step,
            (tf.zeros(batch, tf.float64), tf.ones(batch, tf.bool)),
            maximum_iterations=LONGEST_EPISODE,
        )
