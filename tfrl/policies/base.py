"""The policy protocol."""

import abc
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfrl import specs
from tfrl.faults import FaultLog, is_checking
from tfrl.functions import Graph, compiled_when_repeated
from tfrl.ops.sizes import rounded_up
from tfrl.policies.masks import Masks
from tfrl.seeding import without_python_draws
from tfrl.state import Stateful
from tfrl.trajectories import PolicyStep, TimeStep, restart


class Policy(Stateful, abc.ABC):
    """Subclasses write `_action` on batched tensors. It is traced, so its random draws must be TensorFlow's.

    tfrl's own policies are feed-forward. The drivers carry a state for those that are not.
    """

    def __init__(
        self,
        time_step_spec: TimeStep,
        action_spec: Any,
        policy_state_spec: Any = (),
        info_spec: Any = (),
        masks: Masks | None = None,
    ) -> None:
        self.masks = masks or Masks(time_step_spec.observation, None)
        self.time_step_spec = time_step_spec
        self.action_spec = action_spec
        self.policy_state_spec = policy_state_spec
        self.info_spec = info_spec
        self._faults = FaultLog()
        self._graph = Graph(self, self._action, specs.batched((time_step_spec, policy_state_spec)))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_action" in vars(cls) and not cls.__module__.startswith("tfrl."):  # Another thread's draws count too.
            cls._action = without_python_draws(cls._action)  # type: ignore[method-assign]

    def get_initial_state(self, batch_size: int) -> Any:
        return () if self.policy_state_spec == () else specs.zeros(self.policy_state_spec, batch_size)

    @tf.autograph.experimental.do_not_convert
    @compiled_when_repeated
    def action(self, time_step: TimeStep, policy_state: Any = ()) -> PolicyStep:
        """Acts on a batch of time steps, given as arrays or tensors."""
        time_step = specs.conform(time_step, self.time_step_spec, "time_step")
        if not tf.executing_eagerly():
            return self._action(time_step, policy_state)
        with self._faults.recording():
            step = self._graph(time_step, policy_state)
        self._faults.raise_first()
        return step

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        """What an export answers: `action`, and whatever else the policy can tell."""
        if self.policy_state_spec != ():
            raise ValueError("only a feed-forward policy can be served, and this one has a state")
        return {"action": self._action(restart(observation), ()).action}

    @abc.abstractmethod
    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep: ...


def in_few_sizes(function: Callable[[Any], Any], rows: Any) -> Any:
    """A row-by-row `function`, with a batch of unknown size padded by at most a quarter, to one of a few sizes.

    On a CPU, oneDNN keeps about a megabyte for each shape of matrix product that it has seen, up to a thousand.
    """
    first = tf.nest.flatten(rows)[0]
    if first.shape[0] is not None or not is_checking():  # LiteRT has no oneDNN.
        return function(rows)
    size = tf.shape(first)[0]
    index = tf.minimum(tf.range(rounded_up(size)), size - 1)
    results = function(tf.nest.map_structure(lambda x: tf.gather(x, index), rows))
    return tf.nest.map_structure(lambda x: x[:size], results)
