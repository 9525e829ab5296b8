"""Runs the docs' code blocks, page by page and in order. Training commands are cut short."""

import contextlib
import re
import runpy
import shlex
import sys
import types
from pathlib import Path

import pandas as pd
import pytest

import tfrl.sweeps
from benchmarks.runs import write_episodes
from tests.worlds import python
from tfrl.bin.cli import main
from tfrl.sweeps import cluster
from tfrl.training import experiment

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]}
BLOCKS = {
    name: re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for name, page in PAGES.items()
}
OTHER_PROGRAMS = ("make", "pip", "tensorflow_model_server", "curl")
BRIEF = ["Trainer.mode='eager'", "Trainer.final_episodes=1", "Trainer.eval_episodes=1", "Run.threads=1"]
BRIEF = ["--steps=2", *(f"--gin_param={binding}" for binding in BRIEF)]
CARTPOLE = "tfrl train --gin_file=qrdqn_cartpole --root_dir=runs/cartpole"
# What a page takes for granted.
BEFORE = {
    "serving.md": [CARTPOLE],
    "logs.md": ["tfrl train --gin_file=cql_cartpole --root_dir=runs/offline --gin_param=\"Log.source='log.npz'\""],
}
AFTER = {"commands.md": ["tfrl train --gin_file=mine.gin --root_dir=runs/mine"]}
MY_MODULE = """import gymnasium
gymnasium.register("Mine-v0", lambda: gymnasium.make("CartPole-v1").unwrapped, max_episode_steps=5)
"""


def run(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "saved_model_cli":
        shown = python(Path(sys.executable).with_name(program), *arguments)
        assert all(part in shown for part in ("inputs['observation']", "outputs['action']", "(-1)", "serving/predict"))
        assert {line.split()[1][:3] for line in shown.splitlines() if "shape:" in line} == {"(-1"}
    elif program not in OTHER_PROGRAMS:
        assert program == "tfrl"
        if arguments[0] == "learn":
            for name in arguments[-2:]:
                pd.read_csv("decisions.csv").assign(reward=1).to_csv(name)
        brief = BRIEF * (arguments[0] in ("train", "sweep")) + ["--episodes=1"] * (arguments[0] == "evaluate")
        small = ["--gin_param=ReplayFeed.capacity=100"] * ("drq_" in line)
        assert main(arguments + brief + small) == 0


@pytest.mark.long_runs
@pytest.mark.parametrize("page", sorted(name for name, blocks in BLOCKS.items() if blocks))
def test_every_code_block_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    trials_run_here(monkeypatch)
    write_episodes(Path("log.npz"))
    Path("my_module.py").write_text(MY_MODULE)
    Path("today.csv").write_text("user_id,feature_age,feature_device\n1,30,phone\n")
    names = {}
    for language, text in [
        ("sh", "\n".join(BEFORE.get(page, []))),
        *BLOCKS[page],
        ("sh", "\n".join(AFTER.get(page, []))),
    ]:
        if language == "sh":
            for line in text.replace("\\\n", "").splitlines():
                run(line)
        elif language == "python" and page == "README.md":  # `test_project.py` runs it.
            assert text in (ROOT / "examples/five_lines.py").read_text()
        elif language == "python":
            exec(text, names)
        else:
            header, _, rows = text.partition("\n")
            Path({"gin": "mine.gin", "csv": "log.csv"}[language]).write_text(
                f"{header}\n{rows * (20 if language == 'csv' else 1)}"
            )


def trials_run_here(monkeypatch):
    """`test_sweeps.py` has the one test that waits for Ray."""

    def one_by_one(root, trials, *_):
        for trial in trials:
            if trial.flags["seed"] == 0:
                experiment.train(trial.folder, trial.files, trial.bindings, **trial.flags)
            trial.record("finished")

    monkeypatch.setattr(cluster, "connected", contextlib.nullcontext)
    monkeypatch.setattr(tfrl.sweeps, "tuning", types.SimpleNamespace(run=one_by_one), raising=False)


def test_the_api_reference_is_up_to_date():
    assert runpy.run_path(ROOT / "docs/reference.py")["reference"]() == PAGES["api.md"].read_text()


def test_every_link_leads_somewhere():
    for page in PAGES.values():
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in headings], (
                    page.name,
                    anchor,
                )
