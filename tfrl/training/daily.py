"""A bandit that is run from files: score today's contexts, and learn from their rewards when those come.

Each scored file is kept in `decisions/`. Which decisions have been learned from is part of the checkpoint's record, so
the model and that record change together or not at all.
"""

import base64
import secrets
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfrl.agents.bandits.base import BanditAgent
from tfrl.faults import LARGEST
from tfrl.files import read_arrays, written_whole
from tfrl.logs import learned
from tfrl.logs.reading import Observations
from tfrl.logs.sources import stretches
from tfrl.training import checkpoint_file, checkpoints, experiment
from tfrl.training.run_folder import RunFolder
from tfrl.training.served import serve_rows

_MANY = 20  # So many equal rewards, with others missing, are a list of the successes alone.


def score(
    root_dir: str | Path, contexts: Any, output: str | Path | None = None, keep: Sequence[str] = ()
) -> pd.DataFrame:
    """Draws an action for each row of `contexts` with the run's export.

    Returns the columns in `keep`, then `decision_id`, `action` and `propensity`. `output` is a new CSV or Parquet file
    to write them to.
    """
    folder = RunFolder(root_dir)
    schema = folder.read_schema()
    output = None if output is None else Path(output).expanduser()
    if output is not None and output.suffix.lower() not in (".csv", ".parquet", ".pq"):
        raise ValueError(f"the output's name must end in .csv or .parquet; got {output}")
    if output is not None and (output.exists() or not output.parent.is_dir()):
        raise FileExistsError(
            f"{output} must be a new file in a folder that exists: earlier decisions are never replaced"
        )
    names, kept = [column.name for column in schema.columns], []
    observations, text = Observations(names, (), schema), [c.name for c in schema.columns if c.vocabulary is not None]
    for cells in stretches(contexts, [*names, *keep], [*text, *keep]):
        observations.add(cells)
        kept.append(pd.DataFrame({name: _copied(cells.columns[name]) for name in cells.find(keep)}, range(cells.size)))
    if clash := {"decision_id", "action", "propensity"} & set(kept[0]):
        raise ValueError(f"the decisions have a column {clash.pop()!r} of their own, so it cannot be kept: rename it")
    stored = observations.finish(None)
    if schema.mask_columns and not (possible := schema.allowed(stored).any(axis=1)).all():
        raise ValueError(f"row {np.argmin(possible) + 1}: its mask allows no action")
    with folder.claimed():
        served = serve_rows(folder, schema, stored, ("action", "propensity"))
        if "propensity" not in served:
            raise ValueError(f"{folder.root} does not hold a bandit")
        number = 1 + max((int(path.stem[1:7]) for path in folder.decisions.glob("d*.npz")), default=0)
        batch = f"d{number:06d}{secrets.token_hex(3)}"  # No other folder's ids can pass for these.
        arms = pd.Index(schema.actions).get_indexer(served["action"]).astype(np.int16)
        with written_whole(folder.decisions / f"{batch}.npz") as file:
            np.savez(file, observation=stored, action=arms, propensity=served["propensity"])
    table = pd.concat(kept, ignore_index=True).assign(
        decision_id=[f"{batch}-{row}" for row in range(len(stored))], **served
    )
    if output is not None:
        with written_whole(output) as file:
            if output.suffix.lower() in (".parquet", ".pq"):
                table.to_parquet(file, index=False)
            else:
                texts = {
                    name: _copied(np.vectorize(_as_text, [object])(x))
                    for name, x in table.items()
                    if x.dtype.kind == "O"
                }
                table.assign(**texts).rename(columns=_as_text).to_csv(file, index=False)
    return table


def learn(root_dir: str | Path, rewards: Any, reward: str = "reward") -> dict[str, int]:
    """Learns from tables of `decision_id` and `reward`, in the order of the decisions, and exports the new model.

    A decision counts once, with the first reward that it was given. If any row is bad, nothing is learned. Returns the
    number of rows `learned`, and of those `repeated`.
    """
    folder = RunFolder(root_dir)
    schema = folder.read_schema()
    sources = [rewards] if isinstance(rewards, str | Path | pd.DataFrame | dict) else rewards
    if not (parts := [part for source in sources for part in _rewards(folder, source, reward)]):
        return {"learned": 0, "repeated": 0}
    given = pd.concat(parts, ignore_index=True)
    with folder.claimed():
        agent, latest, batch_size = experiment.restored_agent(folder)
        if not isinstance(agent, BanditAgent):
            raise ValueError(f"{folder.root} does not hold a bandit")
        record, notes, new, missing = checkpoint_file.read_record(latest), [], [], 0
        for batch, rows in given.drop_duplicates("id").sort_values(["batch", "row"]).groupby("batch"):
            decisions = read_arrays(folder.decisions / f"{batch}.npz")
            stored, arms = decisions["observation"], decisions["action"]
            done = _unpacked(record["rewarded"].get(batch), len(arms))
            if (beyond := rows["id"][rows["row"] >= len(arms)]).size:
                raise ValueError(f"{beyond.iloc[0]!r} is not a decision of this run")
            if (rows := rows[~done[rows["row"]]]).empty:
                continue
            index, values = rows["row"].to_numpy(), rows["reward"].to_numpy(np.float32)
            for start in range(0, len(index), batch_size):
                some = index[start : start + batch_size]
                agent.learn(schema.encode(tf.constant(stored[some])), arms[some], values[start : start + batch_size])
            hashes, ids = (
                learned.row_hashes(stored[index], arms[index], values),
                pd.util.hash_array(rows["id"].to_numpy(object)),
            )
            notes.append((f"{batch}-{done.sum()}", hashes, ids))
            new.append(values)
            done[index] = True
            missing += (~done).sum()
            record["rewarded"][batch] = base64.b64encode(zlib.compress(np.packbits(done).tobytes())).decode()
        if (count := sum(map(len, new))) >= _MANY and missing and set(np.concatenate(new)) == {new[0][0]} != {0}:
            raise ValueError(
                f"all {count:,} rewards are {new[0][0]:g}, and {missing:,} decisions made with them have none: "
                "give their zeros in the same command, or every action would look sure"
            )
        for note in notes:
            learned.remember(folder.learned, *note)
        if count:
            checkpoints.revise(latest, "agent", agent.variables, record)
        experiment.export_agent(folder, agent, record["seed"])
        if agent.changes:
            folder.write_changes([{"kind": "detected", **change} for change in agent.changes.read()])
    return {"learned": count, "repeated": len(given) - count}


def _rewards(folder: RunFolder, source: Any, reward: str) -> list[pd.DataFrame]:
    parts, batches = [], {path.stem for path in folder.decisions.glob("d*.npz")}
    try:
        for cells in stretches(source, ["decision_id", reward], ["decision_id"], may_be_empty=True):
            id_column, reward_column = cells.find(["decision_id", reward])
            (index, labels), values = cells.labels(id_column), cells.scalars(reward_column)
            ids = pd.Series(labels, dtype="str").take(index).reset_index(drop=True).str.lower()
            split = ids.str.extract(r"^(\w+)-(0|[1-9]\d{0,11})$")
            cells.refuse(id_column, ~split[0].isin(batches), "is not a decision of this run")
            cells.refuse(reward_column, np.abs(values) > LARGEST, f"is beyond ±{LARGEST:g}")
            parts.append(pd.DataFrame({"id": ids, "batch": split[0], "row": split[1].astype(int), "reward": values}))
    except ValueError as error:
        raise ValueError(f"{source if isinstance(source, str | Path) else 'the rewards'}: {error}") from None
    return parts


def _unpacked(text: str | None, size: int) -> np.ndarray:
    packed = zlib.decompress(base64.b64decode(text)) if text else bytes(size // 8 + 1)
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=size).astype(bool)


def _copied(column: Any) -> pd.Series:
    """Objects stay so: pandas would make floats of whole numbers with gaps, and long ids would merge."""
    return pd.Series(list(column), dtype=object if column.dtype == object else None)


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run text that begins like a formula."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky and not cell[1:].replace(".", "", 1).isdigit() else cell
