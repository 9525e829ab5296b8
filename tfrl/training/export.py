"""A policy as a SavedModel that needs nothing but TensorFlow."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message import DecodeError

from tfrl import specs
from tfrl.environments import Environment
from tfrl.evaluation import Rollouts
from tfrl.execution import Compiler
from tfrl.faults import check
from tfrl.files import MARK, folder_written_whole, refuse_foreign, refuse_newer
from tfrl.logs.schema import RawPolicy, Schema
from tfrl.policies import Policy
from tfrl.seeding import derive_seed, unseeded
from tfrl.training.input_names import named_inputs, serving_inputs
from tfrl.training.litert import export_litert
from tfrl.training.run_folder import RunFolder
from tfrl.trajectories import PolicyStep, TimeStep

FORMAT_VERSION = 1


def export_policy(
    policy: Policy, path: str | Path, train_step: int = 0, metadata: Mapping[str, Any] | None = None
) -> None:
    """Writes `policy` to the folder `path`, which must be new, empty, or an earlier export. Files added to one stay.

    `train_step` and the numbers or strings in `metadata` come back from `get_train_step` and `get_metadata`.
    """
    if (path := Path(path).expanduser()).is_file() or (any(path.glob("*")) and not (path / "saved_model.pb").exists()):
        raise FileExistsError(f"{path} exists, and is not a SavedModel, so the export will not replace it")
    if path.suffix.lower() in (".onnx", ".keras", ".h5", ".pb", ".zip"):
        raise ValueError(f"an export is a SavedModel's folder or a .tflite file, so it cannot be called {path.name}")
    refuse_foreign(path / "saved_model.pb")
    _write(policy, path, train_step, metadata)


def _write(policy: Policy, path: Path, train_step: int, metadata: Mapping[str, Any] | None) -> None:
    about = {"about": MARK, "format_version": FORMAT_VERSION, "actions": _describe_actions(policy.action_spec)}
    if isinstance(spec := policy.action_spec, specs.BoundedTensorSpec):
        about |= {"action_minimum": spec.minimum, "action_maximum": spec.maximum}
    if taken := about.keys() & (metadata or {}).keys():
        raise ValueError(f"the metadata key {taken.pop()!r} is tfrl's own: choose another")
    with folder_written_whole(path.resolve()) as folder, unseeded():
        module, signatures = _endpoints(policy, train_step, {**about, **(metadata or {})})
        tf.saved_model.save(module, folder, signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False))


class PolicySaver:
    """`export_policy`, as TF-Agents spells it. `train_step` and `metadata` may be variables, read at each `save`."""

    def __init__(
        self, policy: Policy, batch_size: None = None, *, train_step: Any = 0, metadata: Mapping[str, Any] | None = None
    ) -> None:
        self._policy, self._train_step, self._metadata = policy, train_step, metadata or {}

    def save(self, export_dir: str | Path) -> None:
        metadata = {name: tf.convert_to_tensor(value).numpy() for name, value in self._metadata.items()}
        export_policy(self._policy, export_dir, int(self._train_step), metadata)


def export_run(
    policy: Policy, schema: Schema | None, folder: RunFolder, path: str | Path | None, train_step: int, seed: int
) -> None:
    """A run's export. With a log's schema it takes and gives the log's own values, and lists the actions in order."""
    metadata = {"seed": seed, **({"action_names": schema.actions} if schema and schema.actions else {})}
    policy, path = RawPolicy(policy, schema) if schema else policy, Path(path or folder.policy).expanduser()
    if path.suffix == ".tflite":
        export_litert(policy, path)
    elif path.resolve() == folder.policy.resolve() and folder.checkpoints.exists():  # It is the run's, even if damaged.
        _write(policy, path, train_step, metadata)
    elif path.name == folder.policy.name and RunFolder(path.parent).checkpoints.exists():
        raise FileExistsError(f"{path} belongs to another run")
    else:
        export_policy(policy, path, train_step, metadata)


def load_export(path: Path, observation_spec: Any = None) -> tuple[Any, Any, Callable[[Any], dict[str, tf.Tensor]]]:
    """The model, the spec of its observations, and its `serving_default` on those. A spec that is given must fit."""
    if not (path / "saved_model.pb").exists():
        raise FileNotFoundError(f"there is no exported policy in {path}")
    if MARK.encode() not in (path / "saved_model.pb").read_bytes():
        raise ValueError(f"{path} is damaged, or is not tfrl's export")
    try:
        model = tf.saved_model.load(path)
    except (DecodeError, OSError, IndexError, tf.errors.OpError) as error:
        raise OSError(f"the export in {path} is damaged. `tfrl export` writes it again from a checkpoint") from error
    refuse_newer(path, int(model.get_metadata()["format_version"]), FORMAT_VERSION)
    if observation_spec is None:
        observation_spec = specs.unbatched(model.action.input_signature[0].observation)
    inputs = serving_inputs(observation_spec)
    expected = _describe(model.signatures["serving_default"].structured_input_signature[1])
    if expected != _describe(inputs):
        raise ValueError(f"the policy takes {expected}, but is given {_describe(inputs)}")

    def serve(observation: Any) -> dict[str, tf.Tensor]:
        return model.signatures["serving_default"](**dict(zip(inputs, tf.nest.flatten(observation), strict=True)))

    return model, observation_spec, serve


def served_step(served: Mapping[str, tf.Tensor], info_spec: Any) -> PolicyStep:
    """What `serving_default` answers, as `action` gives it. The `info` is there only if all of it is served."""
    fields = getattr(info_spec, "_fields", ())
    whole = fields and served.keys() >= set(fields)
    return PolicyStep(served["action"], (), type(info_spec)(*(served[field] for field in fields)) if whole else ())


def score_export(path: Path, environment: Environment, episodes: int, seed: int) -> dict[str, Any]:
    """Loads an export and plays fresh episodes through its `serving_default`, as a server's clients would."""
    model, _, serve = load_export(path, environment.observation_spec())
    gives, takes = model.get_metadata()["actions"].numpy().decode(), _describe_actions(environment.action_spec())
    if gives != takes:
        raise ValueError(f"the policy gives actions {gives}, but the environment takes {takes}")
    compiler = Compiler("graph" if episodes <= environment.batch_size else None)  # One round would not repay XLA.
    return Rollouts(environment, serve, compiler.loop).score(episodes, derive_seed(seed, "export"))


def _endpoints(policy: Policy, train_step: int, metadata: dict[str, Any]) -> tuple[tf.Module, dict[str, Any]]:
    """TF-Agents' `PolicySaver` interface. Its methods take nests, and its signatures take flat, named tensors."""

    def traced(function: Callable[..., Any], *signature: Any) -> Any:
        return tf.function(function, input_signature=signature, autograph=False)

    def action(time_step: TimeStep, policy_state: Any = ()) -> PolicyStep:
        return served_step(_served(policy, time_step.observation), policy.info_spec)

    def flat_action(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"action": module.action(tf.nest.pack_sequence_as(step_spec, tensors), ()).action}

    def serve(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return _served(policy, tf.nest.pack_sequence_as(step_spec.observation, tensors))

    step_spec = policy.time_step_spec
    flat_step = [leaf for field, spec in step_spec._asdict().items() for leaf in named_inputs(spec, field).values()]
    module = tf.Module()
    module.action = traced(action, specs.batched(step_spec), ())
    module.get_initial_state = tf.function(lambda batch_size=None: (), autograph=False)
    module.get_initial_state.get_concrete_function(None)
    module.get_train_step = traced(lambda: tf.constant(train_step, tf.int64))
    module.get_metadata = traced(lambda: {name: tf.constant(value) for name, value in metadata.items()})
    signatures = {
        "serving_default": traced(serve, *serving_inputs(step_spec.observation).values()).get_concrete_function(),
        "action": traced(flat_action, *flat_step),
        "get_initial_state": module.get_initial_state.get_concrete_function(tf.TensorSpec([], tf.int32, "batch_size")),
        "get_train_step": module.get_train_step,
        "get_metadata": module.get_metadata,
    }
    module.model_variables = list(policy.variables.values())
    module.used_variables = list(signatures["serving_default"].variables)  # With any that it reaches through a closure.
    return module, signatures


def _served(policy: Policy, observation: Any) -> dict[str, tf.Tensor]:
    """With the checks that a live policy's `action` makes."""
    first, *others = (tf.shape(part)[0] for part in tf.nest.flatten(observation))
    if others:
        check(tf.stack(others) == first, "the parts of the observation differ in their number of rows")
    policy.masks.require_choice(observation, excused=tf.constant(True))
    return policy.serve(observation)


def _describe(inputs: dict[str, tf.TensorSpec]) -> str:
    return ", ".join(f"{name} {spec.dtype.name}{spec.shape.as_list()[1:]}" for name, spec in sorted(inputs.items()))


def _describe_actions(action_spec: Any) -> str:
    return ", ".join(
        f"{leaf.shape.as_list()} from {getattr(leaf, 'minimum', '-inf')} to {getattr(leaf, 'maximum', 'inf')}"
        for leaf in tf.nest.flatten(action_spec)
    )
