"""Installs tfrl in every documented way on each Python that is named, and runs the main job outside the checkout.

python -m benchmarks.installs python3.11 python3.12 python3.13
"""

import json
import sys
import tempfile
from pathlib import Path

from benchmarks.runs import output

ROOT = Path(__file__).parents[1]


def check(python: str, sources: list[str], folder: Path) -> None:
    """The first source also brings the dependencies. Each takes the place of the one before."""
    output(python, "-m", "venv", folder / "venv")
    pip, command = folder / "venv/bin/pip", folder / "venv/bin/tfrl"
    for number, source in enumerate(sources):
        output(pip, "uninstall", "--yes", "tfrl")
        output(pip, "install", "--no-compile", source)
        output(pip, "check")
        assert any(folder.glob("venv/lib/*/site-packages/tfrl/py.typed"))
        output(command, "train", "--gin_file=qrdqn_cartpole", f"--root_dir={number}", cwd=folder)
        score = json.loads((folder / f"{number}/summary.json").read_text())["return_mean"]
        assert score >= 475, score
        print(f"{python}, from {source}: return {score}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as built:
        output(sys.executable, "-m", "build", "--outdir", built, ROOT)
        sources = [*map(str, Path(built).iterdir()), f"git+{ROOT.as_uri()}"]
        for python in sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                check(python, sources, Path(folder))
            sources.append(sources.pop(0))


if __name__ == "__main__":
    main()
