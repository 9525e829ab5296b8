"""The names of an export's inputs."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfrl import specs


def named_inputs(spec: Any, *prefix: str) -> dict[str, tf.TensorSpec]:
    """Batched specs in `tf.nest` order, each named by its path. TensorFlow needs names that Python would accept."""
    named = {}
    for path, leaf in keras.tree.flatten_with_path(specs.batched(specs.plain(spec))):
        name = re.sub(r"\W", "_", "_".join(map(str, (*prefix, *path))), flags=re.ASCII)
        while not name.isidentifier() or keyword.iskeyword(name) or name in named:
            name = f"x_{name}"
        named[name] = tf.TensorSpec(leaf.shape, leaf.dtype, name)
    return named


def serving_inputs(observation_spec: Any) -> dict[str, tf.TensorSpec]:
    return (
        named_inputs(observation_spec)
        if isinstance(observation_spec, Mapping)
        else named_inputs(observation_spec, "observation")
    )
