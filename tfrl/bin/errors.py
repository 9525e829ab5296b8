"""What a command says when it fails: one line for a mistake, and a traceback for an error in the user's own code."""

import re
import sysconfig
import traceback
from pathlib import Path

_OURS = Path(__file__).parents[1]
_INSTALLED = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_PLUMBING = [_OURS, *(root / name for root in _INSTALLED for name in ("tensorflow", "keras", "gin", "importlib"))]


def cause(error: object) -> str:
    """An error's message on one line, less the context that Keras and gin wrap around it."""
    message = re.sub(r"Exception encountered when calling .*|\x1b\[\d+m", "", str(error))
    return " ".join(re.split(r"Arguments received by|In call to configurable", message)[0].split())


def users_traceback(error: Exception) -> str | None:
    """The frames from where the user's code, or an installed environment, was entered. None if it never was."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).is_file()]
    paths, entered = [Path(frame.filename) for frame in frames], False
    shown = []
    for frame, path, caller in zip(frames[1:], paths[1:], paths, strict=False):
        if not any(map(path.is_relative_to, _PLUMBING)):
            entered |= caller.name == "gymnasium_members.py" or not any(map(path.is_relative_to, _INSTALLED))
            shown += [frame] * entered
    if not shown or (paths[-1].is_relative_to(_OURS) and isinstance(error, ValueError)):
        return None
    places = "".join(traceback.format_list(shown))
    return f"Traceback (most recent call last):\n{places}{type(error).__name__}: {cause(error)}"
