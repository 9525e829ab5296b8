"""Writing files that must survive a crash."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def written_whole(path: Path, partial: Path | None = None) -> Iterator[IO[bytes]]:
    """A file that takes its place at `path` only once it is complete and on the disk. Until then it is `partial`."""
    partial = partial or path.with_name(f".{path.name}.partial")
    with partial.open("w+b") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(path)
