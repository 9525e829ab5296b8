"""What `tfrl estimate` does: from a log and a policy to the estimators' arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.evaluation.bandit_estimates import estimate_bandit
from tfrl.evaluation.feature_rows import FeatureRows
from tfrl.evaluation.fitted_q import estimate_sequential
from tfrl.faults import check_fractions
from tfrl.logs import Log, learned
from tfrl.training.run_folder import RunFolder
from tfrl.training.served import serve_rows
from tfrl.trajectories import StepType


def estimate(
    source: Any, policy: str | Path = "uniform", gamma: float = 0.99, include_learned: bool = False, **columns: Any
) -> dict[str, Any]:
    """How well a policy would do, judged by a log: `estimate_bandit`'s figures, or `estimate_sequential`'s.

    Args:
        source: As for `Log`.
        policy: "uniform", or the folder of a run that learned from a log.
        gamma: The discount factor, for a log of episodes.
        include_learned: Whether to judge a run on the rows that it learned from too, which flatters it.
        columns: `Log`'s other arguments. The defaults are the run's own.
    """
    check_fractions(gamma=gamma)
    if policy != "uniform" and not Path(policy).expanduser().is_dir():
        raise FileNotFoundError(f"the policy must be 'uniform' or a run folder; got {str(policy)!r}")
    folder = None if policy == "uniform" else RunFolder(policy)
    defaults: dict[str, Any] = {}
    if folder is not None:
        schema = folder.read_schema()
        if schema.bounds:  # A later log may go beyond the range of the one that the run learned from.
            schema.bounds = [np.full(np.shape(schema.bounds[0]), end).tolist() for end in (-np.inf, np.inf)]
        defaults = {role: name for role, name in schema.names.items() if role != "final"}
        defaults |= {"observation": [column.name for column in schema.columns], "schema": schema}
    log = _read(source, defaults | columns)
    if not log.sequential and log.propensity is None:
        raise ValueError("name the log's propensity column; or for a log of episodes, its episode or terminal column")
    if not log.sequential and log.schema.actions is None:
        raise ValueError("a log of single decisions needs discrete actions, and these are not whole numbers or text")
    log.learned_rows = size = len(log.reward)
    rows = log.trajectory()
    fresh = np.ones(size, bool) if folder is None or include_learned else _fresh(folder, log)
    if not fresh.all():
        rows = tf.nest.map_structure(lambda column: column[fresh], rows)

    target = _target(folder, log, rows.observation)
    features = FeatureRows(rows.observation, lambda stored: log.schema.features(tf.constant(stored)))
    if log.propensity is not None and not log.sequential:
        result = estimate_bandit(rows.action, rows.reward, log.propensity[fresh], target, features)
    else:
        result = estimate_sequential(rows._replace(observation=features), target, gamma)
    return result | {"rows_learned_from": int(size - fresh.sum())}


def _read(source: Any, columns: dict[str, Any]) -> Log:
    """Single decisions can be judged with no observation, so a log of them may lack the default column."""
    try:
        return Log(source, **columns)
    except ValueError as error:
        if "observation" in columns or "no column 'observation'" not in str(error):
            raise
        if (log := Log(source, (), **columns)).sequential:
            raise
        return log


def _fresh(folder: RunFolder, log: Log) -> np.ndarray:
    """bool [rows]: those of episodes that the run has not learned from."""
    if not folder.learned.exists():
        raise FileNotFoundError(f"{folder.learned} is missing, so the rows that the policy learned from are not known")
    known = learned.recognise(folder.learned, log.hashes(), log.ids)
    episode = np.cumsum(log.steps.step_type == StepType.FIRST) - 1
    fresh = (np.bincount(episode, known) < 0.5 * np.bincount(episode))[episode]
    if not fresh.any():
        raise ValueError(
            "the policy learned from every row of this log, so it cannot judge: give a later log, or train with "
            "Log.holdout = 0.2. --include_learned uses these rows, and flatters the policy"
        )
    return fresh


def _target(folder: RunFolder | None, log: Log, stored: np.ndarray) -> np.ndarray:
    """The policy's chances [rows, A], or its continuous actions."""
    actions, size = log.schema.actions, len(stored)
    if folder is None:
        if log.schema.mask_columns:
            allowed = log.schema.allowed(stored)
            return allowed / allowed.sum(axis=1, keepdims=True)
        if actions:
            return np.broadcast_to(1 / len(actions), (size, len(actions)))
        spec = log.action_spec()
        return np.random.default_rng(0).uniform(spec.minimum, spec.maximum, (size, *log.action.shape[1:]))
    served = serve_rows(folder, log.schema, stored, ("action", "probabilities"))
    if not actions:
        return served["action"]
    if "probabilities" in served:
        return served["probabilities"]
    return (served["action"][:, None] == np.array(actions, served["action"].dtype)).astype(np.float32)
