"""The names of an export's inputs."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfrl import specs


def named_inputs(spec: Any, *prefix: str) -> dict[str, tf.TensorSpec]:
    """Batched specs in `tf.nest` order, each named by its path.

    TensorFlow needs names that a method's arguments could have, that begin with a letter, and differ in more than case.
    """
    named: dict[str, tf.TensorSpec] = {}
    for path, leaf in keras.tree.flatten_with_path(specs.batched(specs.plain(spec))):
        name = re.sub(r"\W", "_", "_".join(map(str, (*prefix, *path))), flags=re.ASCII)
        while not name[:1].isalpha() or keyword.iskeyword(name) or name.lower() in ("self", *map(str.lower, named)):
            name = f"x_{name}"
        named[name] = tf.TensorSpec(leaf.shape, leaf.dtype, name)
    return named


def serving_inputs(observation_spec: Any) -> dict[str, tf.TensorSpec]:
    return (
        named_inputs(observation_spec)
        if isinstance(observation_spec, Mapping)
        else named_inputs(observation_spec, "observation")
    )
