"""An export, back in Python as a policy."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfrl import specs
from tfrl.policies import Policy
from tfrl.training.export import discrete_bounds, load_export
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
        output = self.model.signatures["serving_default"].structured_outputs["action"]
        action_spec = tf.TensorSpec(output.shape[1:], output.dtype)
        if bounds := discrete_bounds(self.model):
            action_spec = specs.BoundedTensorSpec([], output.dtype, min(bounds), max(bounds))
        super().__init__(specs.time_step_spec(observation_spec), action_spec)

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
        action = self._serve(time_step.observation)["action"]
        if hasattr(self.action_spec, "minimum"):  # At an episode's end a mask may be empty, and any action will do.
            action = tf.where(time_step.is_last(), tf.maximum(action, self.action_spec.minimum), action)
        return PolicyStep(action, policy_state)


def _like(spec: Any, observation: Any) -> Any:
    """A SavedModel makes its own class for a named tuple."""
    return type(spec)(*observation) if hasattr(spec, "_fields") else specs.plain(observation)
