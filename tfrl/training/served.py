"""A run folder's export, called on a log's stored rows."""

import numpy as np
import tensorflow as tf

from tfrl.logs import Schema
from tfrl.training.export import serving_inputs
from tfrl.training.run_folder import RunFolder

_BLOCK = 8192


def serve_rows(
    folder: RunFolder, schema: Schema, stored: np.ndarray, outputs: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """Those of the `outputs` that the export has, for every row."""
    if not (folder.policy / "saved_model.pb").exists():
        raise FileNotFoundError(f"there is no exported policy in {folder.policy}")
    model = tf.saved_model.load(folder.policy)
    serve = model.signatures["serving_default"]
    names, expected = serving_inputs(schema.raw_observation_spec()), serve.structured_input_signature[1]
    if names != expected:
        raise ValueError(f"the policy takes {list(expected.values())}, and the log gives {list(names.values())}")
    blocks = []
    for start in range(0, len(stored), _BLOCK):
        served = serve(**dict(zip(names, tf.nest.flatten(schema.raw(stored[start : start + _BLOCK])), strict=True)))
        blocks.append({name: served[name].numpy() for name in outputs if name in served})
    answers = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    if schema.action_type == "string":
        answers["action"] = np.array([action.decode() for action in answers["action"]], object)
    return answers
