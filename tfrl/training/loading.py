"""An export, back in Python as a policy."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl import specs
from tfrl.policies import Policy
from tfrl.training.export import load_export, served_step
from tfrl.trajectories import PolicyStep, TimeStep


def load_policy(path: str | Path) -> LoadedPolicy:
    """The exported policy of a run folder, or a SavedModel's folder. It needs none of the code that trained it."""
    path = Path(path).expanduser()
    if path.suffix == ".tflite":
        raise ValueError(f"{path} is for LiteRT's own Interpreter: give the run folder")
    return LoadedPolicy(path if (path / "saved_model.pb").exists() else path / "policy")


class LoadedPolicy(Policy):
    """Call it on one observation for one action, in NumPy. `action` and `serve` take batches, as every policy's do."""

    def __init__(self, path: Path) -> None:
        self.model, observation_spec, self._serve = load_export(path)
        action_spec, _, info_spec = specs.unbatched(self.model.action.concrete_functions[0].structured_outputs)
        if "action_minimum" in (about := self.model.get_metadata()):
            bounds = about["action_minimum"].numpy(), about["action_maximum"].numpy()
            action_spec = specs.BoundedTensorSpec(action_spec.shape, action_spec.dtype, *bounds)
        super().__init__(specs.time_step_spec(observation_spec), action_spec, info_spec=info_spec)

    def __call__(self, observation: Any) -> Any:
        spec = self.time_step_spec.observation
        observation = _like(spec, observation)
        specs.require_keys(observation, spec, "observation")
        batch = keras.tree.map_structure_up_to(spec, lambda _, x: np.asarray(x)[None], spec, observation)
        return self.serve(batch)["action"].numpy()[0]

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        spec = self.time_step_spec.observation
        return self._serve(specs.conform(_like(spec, observation), spec, "observation"))

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        step = served_step(self._serve(time_step.observation), self.info_spec)
        if not specs.is_discrete(self.action_spec):
            return step
        lowest = self.action_spec.minimum  # At an episode's end a mask may be empty, and any action will do.
        return step._replace(action=tf.where(time_step.is_last(), tf.maximum(step.action, lowest), step.action))


def _like(spec: Any, observation: Any) -> Any:
    """A SavedModel makes its own class for a named tuple."""
    return type(spec)(*observation) if hasattr(spec, "_fields") else specs.plain(observation)
