"""One page, and one picture, that compare any runs."""

import base64
import html
import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from tfrl.files import MARK, refuse_foreign, written_whole
from tfrl.sweeps.results import Run, by_length, groups, interquartile_mean, mean_curve

_MOST_CURVES = 10  # As many as there are distinct colours.
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>tfrl report</title><meta name="generator" content="{mark}">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body {{ font: 15px system-ui, sans-serif; margin: 2em auto; max-width: 64em; padding: 0 1em }}
img {{ max-width: 100% }} div {{ overflow-x: auto }} table {{ border-collapse: collapse }}
th, td {{ border-bottom: 1px solid #ccc; padding: .3em .8em; text-align: left; white-space: nowrap }}
</style>
<h1>{count} runs</h1>
<p>A group's runs differ only in their seed, and in where they stopped. Lines and scores are interquartile means, with
95% bootstrap intervals over the seeds, which are too narrow if there are only a few. Shorter runs are scored in
rows of their own, and a line ends where its shortest run does. The best {most} groups of each kind are drawn.</p>
<img alt="Learning curves" src="data:image/png;base64,{picture}">
<h2>Scores and speed</h2>{scores}<h2>Settings that differ</h2>{settings}<h2>Runs</h2>{runs}</html>
"""


def report(paths: Sequence[str | Path], output: str | Path | None = None) -> Path:
    """Writes the page, by default as `report.html` in the first path, and a PNG beside it."""
    page = Path(output or Path(paths[0], "report.html")).expanduser()
    if page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"the report's name must end in .html; got {page}")
    found = sorted(groups([Path(path).expanduser() for path in paths]), key=_rank)
    named = {f"group {number}": runs for number, runs in enumerate(found, 1)}
    for path in (page, page.with_suffix(".png")):
        refuse_foreign(path)
    differing = _differing(found)
    base = Path(os.path.commonpath([run.folder.parent for runs in found for run in runs]))
    picture = _picture(named)
    text = _PAGE.format(
        mark=MARK,
        most=_MOST_CURVES,
        count=sum(map(len, found)),
        picture=base64.b64encode(picture).decode(),
        scores=_table(
            ["", "runs", "measure", "score", "95% interval", "steps", "steps a second"],
            [[name, *_figures(alike)] for name, runs in named.items() for alike in by_length(runs)],
        ),
        settings=_table(
            ["", *differing],
            [[name, *(runs[0].settings.get(x, "") for x in differing)] for name, runs in named.items()],
        )
        if differing
        else "<p>None.</p>",
        runs=_table(
            ["", "folder", "score", "steps"],
            [
                [name, run.folder.relative_to(base), _number(run.score()), _steps([run])]
                for name, runs in named.items()
                for run in runs
            ],
        ),
    )
    for path, content in ((page, text.encode(errors="replace")), (page.with_suffix(".png"), picture)):
        with written_whole(path) as file:
            file.write(content)
    return page


def _differing(found: Sequence[Sequence[Run]]) -> list[str]:
    """A class that only some groups use shows in the binding that names it, and not in all of its own."""
    settings = [runs[0].settings for runs in found]
    classes = [
        {name.rpartition(".")[0] for name in each} | set(re.findall(r"@([\w/]+)", " ".join(each.values())))
        for each in settings
    ]
    return [
        name
        for name in sorted(set().union(*settings))
        if len({x.get(name) for x, used in zip(settings, classes, strict=True) if name.rpartition(".")[0] in used}) > 1
    ]


def _scores(runs: Sequence[Run]) -> np.ndarray:
    return np.array([score for run in runs if (score := run.score()) is not None])


def _rank(runs: Sequence[Run]) -> tuple[str, float]:
    kind, scores = runs[0].curve()[0], _scores(by_length(runs)[0])
    return kind, float(interquartile_mean(scores)[0]) * (1 if kind == "regret" else -1) if len(scores) else np.inf


def _figures(runs: Sequence[Run]) -> list[object]:
    centre, low, high = interquartile_mean(scores) if len(scores := _scores(runs)) else [None] * 3
    speeds = [run.summary["steps"] / run.summary["seconds"] for run in runs if run.summary.get("seconds")]
    count = f"{len(runs)}" + (f" ({len(runs) - len(scores)} with no score)" if len(scores) < len(runs) else "")
    interval = f"{_number(low)} to {_number(high)}" if len(scores) > 1 else ""
    return [
        count,
        runs[0].curve()[0],
        _number(centre),
        interval,
        _steps(runs),
        f"{np.median(speeds):,.0f}" if speeds else "",
    ]


def _steps(runs: Sequence[Run]) -> str:
    reached = [run.steps() for run in runs]
    return " to ".join(f"{steps:,.0f}" for steps in sorted({min(reached), max(reached)}))


def _number(value: Any) -> str:
    return "" if value is None else format(value, ".4g" if abs(value) < 1000 else ",.1f")


def _table(header: Sequence[object], rows: Sequence[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in cells) + "</tr>\n"

    return f"<div><table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table></div>"


def _picture(named: dict[str, list[Run]]) -> bytes:
    kinds = {name: max(run.curve()[0] for run in runs) for name, runs in named.items()}
    panels = sorted(set(kinds.values()) - {""})
    figure = Figure(figsize=(9, 4.5 * max(1, len(panels))), layout="constrained")
    for place, kind in enumerate(panels, 1):
        axes = figure.add_subplot(len(panels), 1, place, xlabel="steps", ylabel=kind)
        drawn = [name for name in named if kinds[name] == kind][:_MOST_CURVES]
        differing = _differing([named[name] for name in drawn])
        for name in drawn:
            steps, centre, low, high = mean_curve(named[name])
            about = ", ".join(f"{x.rpartition('.')[2]} {named[name][0].settings.get(x)}" for x in differing)
            label = f"{name}: {about}" if 0 < len(about) <= 50 else name
            (line,) = axes.plot(steps, centre, "-" if steps[0] < steps[-1] else "o", label=label.replace("$", r"\$"))
            axes.fill_between(steps, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.savefig(stream := io.BytesIO(), format="png", dpi=110, metadata={"Software": MARK})
    return stream.getvalue()
