"""A run folder's export, called on a log's stored rows."""

import numpy as np
import tensorflow as tf

from tfrl.logs import Schema
from tfrl.training.export import load_export
from tfrl.training.run_folder import RunFolder

_MOST_ROWS = 8192
_AT_ONCE = 1 << 24  # Rows times actions times features. A linear bandit's bounds take that many numbers.


def serve_rows(
    folder: RunFolder, schema: Schema, stored: np.ndarray, outputs: tuple[str, ...]
) -> dict[str, np.ndarray]:
    """Those of the `outputs` that the export has, for every row."""
    model, _, serve = load_export(folder.policy, schema.raw_observation_spec())
    if schema.actions and not np.array_equal(model.get_metadata()["action_names"], tf.constant(schema.actions)):
        raise ValueError(f"{folder.schema} lists other actions than the export has: one of them has been changed")
    features = sum(len(column.vocabulary or ()) or column.width for column in schema.columns)
    size = int(np.clip(_AT_ONCE // max(1, features * len(schema.actions or [0])), 1, _MOST_ROWS))
    answers: dict[str, np.ndarray] = {}
    for start in range(0, len(stored), size):
        served = serve(schema.raw(stored[start : start + size]))
        for name in served.keys() & outputs:
            block = served[name].numpy()
            if not start:
                answers[name] = np.empty((len(stored), *block.shape[1:]), block.dtype)
            answers[name][start : start + size] = block
    if schema.action_type == "string":
        answers["action"] = np.array([action.decode() for action in answers["action"]], object)
    return answers
