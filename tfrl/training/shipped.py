"""The configs that come with tfrl. This imports nothing heavy, so listing them is instant."""

import difflib
import importlib.resources
import re
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(str(importlib.resources.files("tfrl.configs")))


def descriptions() -> dict[str, str]:
    """Each config's name, and the comment on its first line."""
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")
        for path in sorted(FOLDER.glob("*.gin"))
    }


def find(name: str | Path) -> Path:
    """The file at that path, or else the shipped config of that name."""
    path, names = Path(name).expanduser(), list(descriptions())
    if path.is_file():
        return path
    if (stem := str(name).removesuffix(".gin")) in names:
        return FOLDER / f"{stem}.gin"
    nearest = difflib.get_close_matches(path.stem, names, n=1)
    hint = f"the nearest name is {nearest[0]!r}" if nearest else "`tfrl configs` lists those"
    raise FileNotFoundError(f"{name} is neither a file nor a shipped config; {hint}")


def include_folders(paths: Sequence[Path]) -> list[Path]:
    """Where an `include` is sought, in order. gin would take a relative path for a package."""
    return [*(path.parent.resolve() for path in paths), FOLDER, Path.cwd()]


def with_includes(names: Sequence[str | Path]) -> list[Path]:
    """The files, and all that they include."""
    folders = include_folders(paths := [find(name) for name in names])
    for path in paths:  # It grows.
        for name in re.findall(r"^[^#\n]*?include +['\"](.+?)['\"]", _text(path), re.MULTILINE):
            found = [folder / name for folder in folders if (folder / name).is_file()]
            paths += [each for each in found[:1] if each not in paths]
    return paths


def texts(names: Sequence[str | Path]) -> list[str]:
    """Those of the files, and of all that they include."""
    return [_text(path) for path in with_includes(names)]


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace")
