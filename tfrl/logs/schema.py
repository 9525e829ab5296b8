"""The translation between a log's own values and an agent's tensors. Axes: B batch, D stored numbers a row."""

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl import specs
from tfrl.environments import Environment
from tfrl.policies import Policy
from tfrl.trajectories import PolicyStep, TimeStep, restart


@dataclasses.dataclass
class Column:
    """Part of an observation: numbers of that shape, or text from a vocabulary, which is stored as its index or −1."""

    name: str
    shape: list[int]
    vocabulary: list[str] | None = None
    dtype: str = "float32"  # In which the export takes its numbers.

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def takes(self, shape: Sequence[int]) -> bool:
        """Whether that is its shape, but for axes of 1 or flattening. Any other reshaping would scramble the values."""
        ours, theirs = ([size for size in each if size != 1] for each in (self.shape, shape))
        return math.prod(theirs) == self.width and (ours == theirs or min(len(ours), len(theirs)) < 2)


@dataclasses.dataclass
class Schema:
    """A row is stored as one vector [D]. An agent sees its numbers standardised, and its text one-hot.

    Attributes:
        columns: The observation's, in order.
        mean: [D], of each stored number. It is empty for a uint8 image, which is stored and seen as it is.
        deviation: [D].
        array: If the export takes one `observation` and not the columns by name, its shape and type.
        actions: The raw value of each discrete action, in the agent's order.
        bounds: The lowest and the highest continuous action.
        action_type: That of the raw actions.
        names: The other columns, by their role.
        digest: Of the rows that were learned from.
        mask_columns: How many of the columns, from the end, say which actions are allowed. An agent then sees a
            dict of the "context" and the "mask".
    """

    columns: list[Column]
    mean: list[float]
    deviation: list[float]
    array: tuple[list[int], str] | None
    actions: list[Any] | None
    bounds: list[Any] | None
    action_type: str
    names: dict[str, Any]
    digest: str = ""
    mask_columns: int = 0

    @property
    def is_image(self) -> bool:
        return bool(self.columns) and not self.mean

    def taking(self, spec: Any) -> Schema:
        """The same, with an export that takes an environment's observation: the columns in order, or by key."""
        width = sum(column.width for column in self.columns)
        text = any(column.vocabulary is not None for column in self.columns)
        if self.is_image and any(leaf.dtype != tf.uint8 for leaf in tf.nest.flatten(spec)):
            raise ValueError(
                f"the log has uint8 images: save them as the environment gives them, {specs.batched(spec)}"
            )
        if not text and isinstance(spec, dict) and set(spec) == {column.name for column in self.columns}:
            columns = [
                Column(c.name, spec[c.name].shape.as_list(), None, spec[c.name].dtype.name) for c in self.columns
            ]
            if all(column.takes(spec[column.name].shape) for column in self.columns):
                return dataclasses.replace(self, columns=columns, array=None)
        if specs.is_discrete(spec) and all(
            re.fullmatch(r"-?\d+(\.0)?", word) for word in self.columns[0].vocabulary or ()
        ):
            text = False
        whole = self.columns[0] if len(self.columns) == 1 else Column("", [width])
        if text or not isinstance(spec, tf.TensorSpec) or not whole.takes(spec.shape):
            have = f"{'x'.join(map(str, whole.shape or [1]))} values{', some of them text' if text else ''}"
            raise ValueError(f"the log's observation has {have}, and the environment's is {specs.batched(spec)}")
        return dataclasses.replace(self, array=(spec.shape.as_list(), spec.dtype.name))

    def raw_observation_spec(self) -> Any:
        if self.array:
            return tf.TensorSpec(*self.array)
        return {c.name: tf.TensorSpec(c.shape, c.dtype if c.vocabulary is None else tf.string) for c in self.columns}

    def raw_action_spec(self) -> tf.TensorSpec:
        if self.actions is None:
            return self.action_spec()
        if self.action_type == "string":
            return tf.TensorSpec([], tf.string)
        return specs.BoundedTensorSpec([], self.action_type, min(self.actions), max(self.actions))

    def observation_spec(self) -> Any:
        """The agent's."""
        stored = tf.zeros([1, *self.columns[0].shape], tf.uint8) if self.is_image else tf.zeros([1, len(self.mean)])
        return specs.unbatched(self.encode(stored))

    def action_spec(self) -> specs.BoundedTensorSpec:
        """The agent's."""
        if self.bounds is not None:
            return specs.BoundedTensorSpec(np.shape(self.bounds[0]), self.action_type, *self.bounds)
        return specs.BoundedTensorSpec([], tf.int64, 0, len(self.actions or ()) - 1)

    def stored(self, raw: Any) -> tf.Tensor:
        """[B,D], from what the export takes."""
        if self.is_image:
            return tf.reshape(tf.nest.flatten(raw)[0], [-1, *self.columns[0].shape])
        if self.array and self.columns[0].vocabulary is None:
            return tf.reshape(tf.cast(raw, tf.float32), [-1, len(self.mean)])
        raw = {self.columns[0].name: raw} if self.array else raw

        def index(x: tf.Tensor, vocabulary: list[str]) -> tf.Tensor:
            x, words = (x, _ids(vocabulary)) if self.array else (tf.strings.strip(x), vocabulary)
            found = tf.equal(x[:, None], tf.constant(words, x.dtype))
            return tf.reduce_max(tf.where(found, np.arange(len(vocabulary), dtype=np.float32), -1.0), axis=1)

        parts = [
            tf.cast(raw[c.name], tf.float32) if c.vocabulary is None else index(raw[c.name], c.vocabulary)
            for c in self.columns
        ]
        return tf.concat([tf.reshape(part, [-1, c.width]) for part, c in zip(parts, self.columns, strict=True)], axis=1)

    def raw(self, stored: np.ndarray) -> Any:
        """The inverse of `stored`."""
        if self.array:
            if ids := _ids(self.columns[0].vocabulary or []):
                stored = np.array([*ids, max(ids) + 1])[stored.astype(int)]
            return tf.cast(stored.reshape(-1, *self.array[0]), self.array[1])
        stored = stored.reshape(len(stored), -1)
        parts = {column.name: (column, stored[:, span].reshape(-1, *column.shape)) for column, span in self._spans()}
        return {
            name: tf.constant(
                x.astype(c.dtype)
                if c.vocabulary is None
                else np.array([*c.vocabulary, "\N{NUL}?"], object)[x.astype(int)]
            )
            for name, (c, x) in parts.items()
        }

    def encode(self, stored: tf.Tensor) -> Any:
        """What the agent sees, from [...,D]."""
        features = self.features(stored)
        return {"context": features, "mask": self.allowed(stored)} if self.mask_columns else features

    def allowed(self, stored: Any) -> Any:
        """Booleans [...,A], if there is a mask."""
        return stored[..., self._spans()[-self.mask_columns][1].start :] != 0

    def features(self, stored: tf.Tensor) -> tf.Tensor:
        """All but the mask. Text that the vocabulary lacks is all zeros."""
        if self.is_image:
            return stored
        scores = (stored - tf.constant(self.mean, tf.float32)) / tf.constant(self.deviation, tf.float32)
        if not self.mask_columns and all(column.vocabulary is None for column in self.columns):
            return scores
        parts, spans = [], self._spans()[: len(self.columns) - self.mask_columns]
        # Neighbouring numbers are one slice, as a slice for each of hundreds of columns takes long to compile.
        for numbers, (*run,) in itertools.groupby(spans, lambda pair: pair[0].vocabulary is None):
            if numbers:
                parts.append(scores[..., run[0][1].start : run[-1][1].stop])
            else:
                parts += [tf.one_hot(tf.cast(stored[..., s.start], tf.int32), len(c.vocabulary or ())) for c, s in run]
        return tf.concat(parts or [scores[..., :0]], axis=-1)

    def decode(self, action: tf.Tensor) -> tf.Tensor:
        """The −1 that answers an empty mask becomes empty text, or one below the lowest number."""
        if self.actions is None:
            return action
        none = "" if self.action_type == "string" else min(self.actions) - 1
        return tf.gather(tf.constant([none, *self.actions], self.action_type), action + 1)

    def _spans(self) -> list[tuple[Column, slice]]:
        ends = np.cumsum([column.width for column in self.columns], dtype=int).tolist()
        return [(column, slice(end - column.width, end)) for column, end in zip(self.columns, ends, strict=True)]


def _ids(vocabulary: list[str]) -> list[int]:
    return [int(word.removesuffix(".0")) for word in vocabulary]


class RawPolicy(Policy):
    """An agent's policy that takes and gives the log's own values."""

    def __init__(self, policy: Policy, schema: Schema) -> None:
        step_spec = specs.time_step_spec(schema.raw_observation_spec())
        super().__init__(step_spec, schema.raw_action_spec(), info_spec=policy.info_spec)
        self._policy, self._schema = policy, schema

    def serve(self, observation: Any) -> dict[str, tf.Tensor]:
        served = self._policy.serve(self._schema.encode(self._schema.stored(observation)))
        return served | {"action": self._schema.decode(served["action"])}

    def _action(self, time_step: TimeStep, policy_state: Any) -> PolicyStep:
        return PolicyStep(self.serve(time_step.observation)["action"], policy_state)


class EncodedEnvironment(Environment):
    """An environment as an agent that learned from a log sees it."""

    def __init__(self, environment: Environment, schema: Schema) -> None:
        self.environment, self.schema = environment, schema.taking(environment.observation_spec())
        self.episodic = environment.episodic
        super().__init__(schema.observation_spec(), schema.action_spec(), environment.batch_size, seed=0)
        self.commit(self._encoded(environment.current_time_step()))

    def render(self) -> np.ndarray:
        return self.environment.render()

    def simulate(self, action: Any) -> TimeStep:
        return self._encoded(self.environment.step(self.schema.decode(action)))

    def reset(self, seed: int | None = None) -> TimeStep:
        return self.commit(restart(self._encoded(self.environment.reset(seed)).observation))

    def clone(self, batch_size: int) -> Environment:
        """Evaluation plays what is exported, so it needs the environment itself."""
        return self.environment.clone(batch_size)

    def resume(self) -> None:
        self.environment.resume()
        self.commit(self._encoded(self.environment.current_time_step()))

    def _reset(self) -> Any:
        return self.reset().observation

    def _encoded(self, step: TimeStep) -> TimeStep:
        return step._replace(observation=self.schema.encode(self.schema.stored(step.observation)))
