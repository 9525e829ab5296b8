"""A log of past decisions, which stands where an environment would."""

import collections
import dataclasses
import importlib.util
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tensorflow as tf

from tfrl import specs
from tfrl.environments import Environment
from tfrl.environments.spaces import spec_of
from tfrl.faults import LARGEST, check_counts, check_fractions
from tfrl.logs import learned
from tfrl.logs.episodes import Steps, steps_of
from tfrl.logs.reading import MOST_CATEGORIES, Actions, Observations, Vocabulary, moments
from tfrl.logs.schema import Schema
from tfrl.trajectories import StepType, TimeStep, Trajectory, restart

Names = str | Sequence[str]
_MARKS = ("episode", "episode_start", "terminal", "timeout", "final")
_STATES = 500  # An environment's integer with more values than this is taken for an amount.


class Log(Environment):
    """Rows of what was seen, done and earned. Give it to `Trainer` in place of an environment: it never moves.

    Without `episode`, `episode_start`, `terminal` or `timeout`, each row is a bandit's decision.

    Args:
        source: The path of a CSV, Parquet or `.npz` file; a pandas frame; a dict of arrays; a Minari data set, or
            "minari:ID" for a local one, which needs no column named.
        observation: Columns, perhaps with wildcards such as "feature_*". Text is categories.
        action: A column; or several, for a continuous action.
        reward: A column.
        episode: A column that names each row's episode. The rows of different episodes may be mixed.
        episode_start: A column that is true on each episode's first row.
        terminal: A column that is true where an episode ended for good.
        timeout: A column that is true where one was cut short.
        time_limit: If the log does not say why episodes end: the steps that cut one short, or "none".
        propensity: A column of the chance that the logged action had.
        mask: Columns that are true where an action was allowed, in the order of `actions`; or one column of arrays.
        time: A column to put the rows in order by.
        categorical: Columns of numbers that are ids.
        actions: Every discrete action, or how many there are, if the log may lack some.
        action_bounds: The lowest and highest continuous action. The default is the log's own range.
        holdout: The share of episodes, from the end, that is not learned from, so that it can judge the policy.
        like: An environment whose observations and actions these are.
        schema: A run's, to read the log as that run read its own.
        seed: Unused. Every environment takes one.
    """

    episodic, offline = False, True
    schema: Schema

    def __init__(
        self,
        source: Any = None,
        observation: Names = "observation",
        action: Names = "action",
        reward: str = "reward",
        *,
        episode: str | None = None,
        episode_start: str | None = None,
        terminal: str | None = None,
        timeout: str | None = None,
        time_limit: int | str | None = None,
        propensity: str | None = None,
        mask: Names = (),
        time: str | None = None,
        categorical: Names = (),
        actions: int | Sequence[Any] | None = None,
        action_bounds: Sequence[Any] | None = None,
        holdout: float = 0.0,
        like: Environment | None = None,
        schema: Schema | None = None,
        seed: int = 0,
    ) -> None:
        require_readers()
        from tfrl.logs import sources

        if source is None:
            raise ValueError("Log needs a source, such as --gin_param=\"Log.source='log.csv'\"")
        if time_limit is not None and time_limit != "none":
            check_counts(1, time_limit=time_limit)
            time_limit = int(time_limit)  # It may be NumPy's.
        check_fractions(holdout=holdout)
        roles = {"reward": reward, "episode": episode, "episode_start": episode_start, "terminal": terminal}
        roles |= {"timeout": timeout, "propensity": propensity, "time": time}
        spec = schema.action_spec() if schema else like.action_spec() if like else None
        seen = like.observation_spec() if like else None
        if sources.is_minari(source):
            source, observation, action = sources.minari_dataset(source), "observation", "action"
            roles = {name: name for name in ("reward", "terminal", "episode_start", "final")}
            spec = spec_of(source.action_space) if spec is None else spec
            if seen is None and isinstance(source.observation_space, gymnasium.spaces.Discrete):
                seen = spec_of(source.observation_space)
        declared = (schema.actions, schema.bounds) if schema else _declared(actions, action_bounds, spec)
        observation, action, mask, categorical = (
            [x] if isinstance(x, str) else list(x) for x in (observation, action, mask, categorical)
        )
        if seen is not None and specs.is_discrete(seen) and int(seen.maximum) - int(seen.minimum) < _STATES:
            categorical += observation
        named = {role: name for role, name in roles.items() if name is not None}
        readers = Observations(observation, categorical, schema, mask, seen), Actions(action, categorical, *declared)
        text = [*categorical, *(c.name for c in (schema.columns if schema else ()) if c.vocabulary is not None)]
        text += [*filter(None, [episode]), *(action if any(isinstance(a, str) for a in declared[0] or ()) else ())]
        try:
            cells = sources.stretches(source, [*observation, *mask, *action, *named.values(), *categorical], text)
            about_actions = self._read(cells, *readers, named, time_limit, [*observation], [*action])
        except ValueError as error:
            raise ValueError(f"{source if isinstance(source, str | Path) else 'the log'}: {error}") from None

        starts = np.flatnonzero(self.steps.step_type == StepType.FIRST) if self.sequential else range(len(self.reward))
        kept = len(starts) - math.ceil(holdout * len(starts))
        if not kept:
            raise ValueError(f"a holdout of {holdout} leaves none of the log's {len(starts)} episodes to learn from")
        self.learned_rows = int(starts[kept]) if kept < len(starts) else len(self.reward)
        names = {**named, "action": action, "time_limit": time_limit}
        schema = schema or self._describe(readers[0], about_actions, seen, like)
        self.schema = dataclasses.replace(schema, names=names, digest=learned.digest(self.hashes(self.learned_rows)))
        if self.schema.mask_columns:
            self._check_masks()
        super().__init__(self.schema.observation_spec(), self.schema.action_spec(), batch_size=1, seed=0)

    def hashes(self, rows: int | None = None) -> np.ndarray:
        return learned.row_hashes(self.observation[:rows], self.action[:rows], self.reward[:rows])

    def trajectory(self) -> Trajectory:
        """The rows to learn from, as arrays. Observations are stored ones: `schema.encode` gives what an agent sees."""
        step_type, next_step_type, discount = self.steps
        rows = Trajectory(step_type, self.observation, self.action, (), next_step_type, self.reward, discount)
        return tf.nest.map_structure(lambda column: column[: self.learned_rows], rows)

    def current_time_step(self) -> TimeStep:
        return restart(self._reset())

    def simulate(self, action: Any) -> TimeStep:
        return self.current_time_step()

    def _reset(self) -> Any:
        return tf.nest.map_structure(tf.ones_like, specs.zeros(self.observation_spec(), 1))  # A mask allows all.

    def _read(
        self,
        stretches: Any,
        observations: Observations,
        actions: Actions,
        named: dict[str, str],
        time_limit: Any,
        *inputs: Any,
    ) -> dict[str, Any]:
        import pandas as pd

        from tfrl.logs.order import row_order

        parts, episodes = collections.defaultdict(list), Vocabulary(exact=True, limit=math.inf)
        for cells in stretches:
            if leaked := set(cells.find(inputs[0])) & set(cells.find([*inputs[1], named["reward"]])):
                raise ValueError(f"{min(leaked)!r} is not known before acting, so it cannot be part of the observation")
            observations.add(cells)
            actions.add(cells)
            for role, pattern in named.items():
                parts[role].append(_role(cells, role, cells.find([pattern])[0], episodes))
            if "decision_id" in cells.columns:
                parts["id"].append(pd.util.hash_array(np.asarray(cells.columns["decision_id"], object)))
        columns = {role: np.concatenate(parts.pop(role)) for role in list(parts)}
        columns["action"], about_actions = actions.finish()
        joins_steps = not named.keys().isdisjoint(_MARKS)
        order = row_order(columns.pop("time", None), named.get("time", ""), columns.get("episode"), joins_steps)
        if order is not None:
            columns = {role: column[order] for role, column in columns.items()}
        self.observation, self.action, self.reward = observations.finish(order), columns["action"], columns["reward"]
        self.propensity, self.ids = columns.get("propensity"), columns.get("id")
        marks = {role: columns[role] for role in _MARKS if role in columns}
        self.sequential = bool(marks)
        self.steps: Steps = steps_of(len(self.reward), marks, time_limit)
        return about_actions

    def _check_masks(self) -> None:
        allowed, actions = self.schema.allowed(self.observation), self.schema.actions or []
        if allowed.shape[1] != len(actions):
            raise ValueError(f"the mask has {allowed.shape[1]} entries, for the {len(actions)} actions {actions[:20]}")
        forbidden = ~np.take_along_axis(allowed, self.action[:, None], axis=1)[:, 0]
        if forbidden.any():
            row = int(np.argmax(forbidden))
            raise ValueError(
                f"row {row + 1} of the log, once in order, took {actions[self.action[row]]!r}, which its mask forbids. "
                f"The mask must follow the order {actions[:20]}"
            )

    def _describe(self, read: Observations, actions: dict[str, Any], seen: Any, like: Any) -> Schema:
        image = self.observation.dtype == np.uint8
        scales: dict[str, Any] = (
            {"mean": [], "deviation": []} if image else moments(self.observation[: self.learned_rows])
        )
        one_array = len(read.columns) == 1 and read.columns[0].shape
        array = (read.columns[0].shape, self.observation.dtype.name) if one_array else None
        schema = Schema(read.columns, array=array, names={}, mask_columns=read.mask_columns, **scales, **actions)
        schema = schema if seen is None else schema.taking(seen)
        return schema if like is None else dataclasses.replace(schema, action_type=like.action_spec().dtype.name)


def require_readers() -> None:
    if not all(map(importlib.util.find_spec, ("pandas", "pyarrow"))):
        raise ValueError("logs need an extra: pip install 'tfrl[logs]'")


def _declared(actions: Any, bounds: Any, spec: Any) -> tuple[Any, Any]:
    """The discrete actions, and the continuous ones' bounds. At most one is not None."""
    if spec is not None and actions is None and bounds is None:
        if isinstance(spec, specs.BoundedTensorSpec) and spec.dtype.is_floating:
            return None, [np.broadcast_to(bound, spec.shape) for bound in (spec.minimum, spec.maximum)]
        return [int(spec.minimum) + n for n in range(specs.action_count(spec, "a log of discrete actions"))], None
    if actions is not None and bounds is not None:
        raise ValueError("a log has discrete `actions` or continuous `action_bounds`; got both")
    if bounds is not None and (not isinstance(bounds, Sequence) or len(bounds) != 2):
        raise ValueError(f"action_bounds must be a pair, the lowest action and the highest; got {bounds!r}")
    if actions is None:
        return None, bounds
    listed = range(actions) if isinstance(actions, int) else np.asarray(actions).tolist()
    if isinstance(listed, str) or not 0 < len(listed) <= MOST_CATEGORIES or len(set(listed)) < len(listed):
        raise ValueError(f"actions must be 1 to {MOST_CATEGORIES:,} different values, or their count; got {actions!r}")
    return list(listed), None


def _role(cells: Any, role: str, name: str, episodes: Vocabulary) -> np.ndarray:
    if role == "episode":
        codes = episodes.encode(cells, name)
        cells.refuse(name, codes == episodes.codes.get("", -1), "names no episode")
        return codes
    if role == "time":
        return cells.times(name)
    if role in _MARKS:
        return cells.flags(name)
    values = cells.scalars(name)
    if role == "propensity":
        cells.refuse(name, (values <= 0) | (values > 1 + 1e-6), "is not a propensity, which is above 0 and at most 1")
        return values.astype(np.float64)
    cells.refuse(name, np.abs(values) > LARGEST, f"is beyond ±{LARGEST:g}")
    return values.astype(np.float32)
