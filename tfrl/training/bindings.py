"""Compares what a user bound with what a run reads, and with what the run in a folder was given."""

import re
import tokenize
from pathlib import Path
from typing import NamedTuple

from gin import config_parser

# These leave what a run learns as it is, so they may differ when it resumes.
FREE_TO_CHANGE = {"Run.steps", "Run.threads"} | {
    f"Trainer.{name}" for name in ("checkpoint_seconds", "final_episodes", "log_interval", "mode", "progress")
}


class Name(NamedTuple):
    scope: str
    parameter: str  # Such as "Adam.learning_rate", without the module. A macro has no dot.

    def __str__(self) -> str:
        return f"{self.scope}/{self.parameter}".lstrip("/")


def values(text: str) -> dict[Name, str]:
    """The bindings in a config's text, each with its value as gin would write it."""
    return {
        Name(item.scope, f"{item.selector.rpartition('.')[2]}.{item.arg_name}".rstrip(".")): repr(item.value)
        for item in config_parser.ConfigParser(text, _Verbatim())
        if isinstance(item, config_parser.BindingStatement)
    }


def stored_values(path: Path) -> dict[Name, str]:
    try:
        return values(path.read_text(encoding="utf-8-sig"))
    except (SyntaxError, tokenize.TokenError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def references(text: str, marks: str) -> set[str]:
    """The names after any of the `marks`, without scope or module: @ for a class, and % for a macro."""
    return set(re.findall(rf"[{marks}](?:[\w./]*[./])?(\w+)", text))


def never_named(bound: dict[Name, str], text: str) -> dict[Name, str]:
    """Those whose class or macro `text` does not refer to. A flag that replaces a reference cannot displace them."""
    named = references(text, "@%")
    return {name: value for name, value in bound.items() if name.parameter.partition(".")[0] not in named}


def refuse_idle(stated: dict[Name, str], operative: str) -> None:
    """A binding that nothing reads would leave its user with the wrong idea of the run."""
    used = values(operative)
    for name, value in stated.items():
        alike = {other: text for other, text in used.items() if other.parameter == name.parameter}
        inherited = any(
            f"{other.scope}/".startswith(f"{name.scope}/".lstrip("/")) and text == value
            for other, text in alike.items()
        )
        if value in ("'True'", "'False'", "'None'"):
            raise ValueError(f"{name} is the text {value}: write it without quotes")
        if "." not in name.parameter and name not in used:
            raise ValueError(f"the binding of {name} has no effect: name its class too, as in DqnAgent.gamma")
        if name not in used and not inherited:
            owner = name.parameter.partition(".")[0]
            hint = f"this run reads {next(iter(alike))}" if alike else f"nothing refers to @{owner}, or the run sets it"
            raise ValueError(f"the binding of {name} has no effect: {hint}")


def refuse_changes(stored: Path, operative: str, explicit: str) -> None:
    """A default that the stored config lacks is no change, since a later version may have added the parameter."""
    before, now = stored_values(stored), values(operative)
    differences = [
        f"{name} was {before.get(name, 'not bound')} and is now {now.get(name, 'not bound')}"
        for name in sorted(before.keys() | (now.keys() & values(explicit).keys()))
        if str(name) not in FREE_TO_CHANGE and before.get(name) != now.get(name)
    ]
    if differences:
        raise ValueError(
            f"{stored.parent} holds a run with other settings, so use another root_dir: {'; '.join(differences)}"
        )


class _Reference(str):
    def __repr__(self) -> str:
        return str(self)


class _Verbatim(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> _Reference:
        return _Reference(f"@{scoped_configurable_name}{'()' if evaluate else ''}")

    def macro(self, macro_name: str) -> _Reference:
        return _Reference(f"%{macro_name}")
