from pathlib import Path

import pytest

from tfrl import files


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def model(tmp_path):
    for name in ("model/graph", "model/parts/weights", "model/parts/notes"):
        files.write_text(tmp_path / name, "old")
    return tmp_path / "model"


def replace(model):
    with files.folder_written_whole(model) as folder:
        files.write_text(folder / "graph", "new")
        files.write_text(folder / "parts/weights", "new")


def test_a_new_folder_inherits_the_files_that_it_lacks(model):
    replace(model)
    assert contents(model.parent) == {"model/graph": "new", "model/parts/weights": "new", "model/parts/notes": "old"}


def test_a_write_that_fails_changes_nothing(model):
    before = contents(model.parent)
    with pytest.raises(ZeroDivisionError), files.folder_written_whole(model) as folder:
        files.write_text(folder / "graph", f"{1 / 0}")
    with pytest.raises(ZeroDivisionError), files.written_whole(model / "graph") as file:
        file.write(b"new")
        file.write(bytes(1 // 0))
    assert contents(model.parent) == before
    assert list(model.parent.iterdir()) == [model]


def test_a_kill_between_the_two_renames_is_mended(model, monkeypatch):
    rename = Path.rename
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(files, "_clear", lambda *_: None)
        killed.setattr(Path, "rename", lambda old, new: 1 / 0 if new == model else rename(old, new))
        replace(model)
    assert not model.exists()
    files.tidy(model)
    assert contents(model.parent) == {"model/graph": "new", "model/parts/weights": "new", "model/parts/notes": "old"}
