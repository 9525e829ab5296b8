"""Gin files: what they can name, where they are found, and what to say when they are wrong."""

import difflib
import inspect
import itertools
import logging
import re
import sys
import tokenize
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import gin
import keras

from tfrl import agents, augmentation, environments, metrics, networks, optimizers
from tfrl.logs import Log
from tfrl.state import Stateful
from tfrl.training import feeds, heirs, shipped
from tfrl.training.bindings import Name, references
from tfrl.training.log_feed import LogFeed
from tfrl.training.trainer import Trainer

_REGISTERED: dict[str, list[str]] = {}  # Each name, and its parameters.
_HOMES: dict[str, str] = {}  # And its module.


def register(target: Any, module: str) -> Any:
    """Makes `target` configurable. Its parameters are listed, or `**kwargs` would let a misspelt one through."""
    parameters = _REGISTERED[target.__name__] = _parameters(target)
    _HOMES[target.__name__] = module
    return gin.external_configurable(target, module=module, allowlist=parameters)


def parse(files: Sequence[str | Path], bindings: Sequence[str] = ()) -> dict[Name, Name]:
    """Replaces gin's state by that of the files, each a path or a shipped name, and then the bindings.

    Returns the bindings that have passed to users' subclasses, with their new names.
    """
    gin.clear_config()
    paths = [shipped.find(file) for file in files]
    # Where includes are sought. gin can only append to this list, after the working directory.
    gin.config._LOCATION_PREFIXES[:] = map(str, shipped.include_folders(paths))
    folders = dict.fromkeys(path.parent.resolve() for path in shipped.with_includes(paths))
    sys.path += [str(x) for x in folders if str(x) not in sys.path and not x.is_relative_to(shipped.FOLDER)]
    text = "\n".join([*shipped.texts(paths), *bindings])
    try:
        for path in paths:
            with path.open(encoding="utf-8-sig") as file:
                if re.search(rf"^include .{re.escape(path.name)}.", path.read_text("latin-1"), re.MULTILINE):
                    raise ValueError(f"{path} includes itself: give it another name than the config that it extends")
                _parse(file, str(path))
        for binding in bindings:
            _parse(binding, f"the binding {binding!r}")
        _refuse_namesakes(text)
    except ValueError as error:
        unknown = re.search(r"nothing is called '(?:.*\.)?(\w+)'", str(error))
        _refuse_namesakes(text)
        if not (unknown and (_register_users(unknown[1], text) or _register_distributions())):
            raise
        return parse(files, bindings)
    inherited = heirs.inherit(_HOMES, _parameters)
    try:
        gin.finalize()
    except ValueError as error:
        raise ValueError(
            re.sub(r"No bindings specified for '(.*)/gin.macro'(?s:.*)", r"%\1 has no value", str(error))
        ) from None
    return inherited


def _register_users(name: str, text: str) -> bool:
    """A class or function in a module that the config imports needs no decorator."""
    for module in _imports(text):
        target = getattr(sys.modules.get(module), name, None)
        if name not in _REGISTERED and (inspect.isclass(target) or inspect.isfunction(target)):
            register(target, module)
            return True
    return False


def _refuse_namesakes(text: str) -> None:
    for module, name in itertools.product(_imports(text), references(text, "@")):
        own = getattr(getattr(sys.modules.get(module), name, None), "__module__", None) == module
        if own and _HOMES.get(name, module) != module:
            raise ValueError(f"{module} has a {name}, and so has {_HOMES[name]}: give yours another name")


def _imports(text: str) -> list[str]:
    return re.findall(r"^\W*import +([\w.]+)", text, re.MULTILINE)


def _register_distributions() -> bool:
    """Importing TensorFlow Probability takes seconds, so it waits until a config uses a name that tfrl lacks."""
    if "Normal" in _REGISTERED:
        return False
    import tensorflow_probability as tfp

    for name, base in (("distributions", tfp.distributions.Distribution), ("bijectors", tfp.bijectors.Bijector)):
        for kind in set(_classes(getattr(tfp, name), base)):
            if kind.__name__ not in _REGISTERED:  # Such as the bijector Log.
                register(kind, f"tfp.{name}")
    return True


def _parse(source: Any, name: str) -> None:
    logging.disable(logging.ERROR)  # gin logs an error for each place where it looks for an include in vain.
    try:
        gin.parse_config(source)
    except SyntaxError as error:
        token = re.search(r"Failed to parse token (.*)", error.msg)
        cause = f"{token[1]} is not a value: text needs quotes, and a class needs @" if token else error.msg
        cause = "there is more after the value: a decimal has a point" if cause == "Expected newline." else cause
        where = f"{error.filename}, line {error.lineno}" if error.filename else name
        raise ValueError(f"{where}: {cause}") from None
    except tokenize.TokenError:
        raise ValueError(f"{name}: a bracket or a quote is never closed") from None
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text") from None
    except (ValueError, ImportError, OSError) as error:
        place = re.search(r'In file "(.*)", line (\d+)', str(error))
        raise ValueError(f"{f'{place[1]}, line {place[2]}' if place else name}: {_explain(str(error))}") from None
    finally:
        logging.disable(logging.NOTSET)


def _explain(message: str) -> str:
    """The first line of gin's message, with the nearest name if it is about an unknown one."""
    if match := re.match(r"Configurable '(.+?)' doesn't (?:include kwarg|have a parameter named) '(\w+)'", message):
        owner, name = match.groups()
        known = _REGISTERED.get(owner.rpartition(".")[2]) or _parameters(gin.get_configurable(owner))
        return f"{owner} has no parameter {name!r}{_nearest(name, known) or '; it has ' + ', '.join(known)}"
    if match := re.match(r"No configurable matching (?:reference )?'@?(?:.*/)?([\w.]+)", message):
        return f"nothing is called {match[1]!r}{_nearest(match[1], list(_REGISTERED))}"
    return message.partition("\n")[0]


def _nearest(name: str, known: list[str]) -> str:
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), spellings, n=1)
    return f"; the nearest name is {spellings[nearest[0]]!r}" if nearest else ""


def _parameters(target: Any) -> list[str]:
    """The names that `target` takes, with those that its `**kwargs` passes on to base classes."""
    names = []
    for function in (
        [vars(c)["__init__"] for c in target.__mro__ if "__init__" in vars(c)] if inspect.isclass(target) else [target]
    ):
        parameters = inspect.signature(function).parameters.values()
        names += [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name != "self"]
        if not any(p.kind == p.VAR_KEYWORD for p in parameters):
            break
    return names


def _classes(module: Any, base: type) -> Iterator[type]:
    for _, member in inspect.getmembers(module, inspect.isclass):
        if issubclass(member, base) and member is not base and not inspect.isabstract(member):
            yield member


for _module, _base in (
    (agents, agents.Agent),
    (environments, environments.Environment),
    (agents.bandits, agents.Agent),
    (environments.bandits, environments.Environment),
    (environments.bandits, environments.bandits.EnvironmentDynamics),
    (augmentation, augmentation.Augmentation),
    (augmentation, Stateful),
    (feeds, feeds.Feed),
    (metrics, metrics.Metric),
    (networks, keras.Layer),
    (optimizers, keras.optimizers.Optimizer),
    (keras.optimizers, keras.optimizers.Optimizer),
    (keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule),
):
    for _class in _classes(_module, _base):
        register(_class, _module.__name__)
for _class in (keras.layers.Normalization, keras.layers.Rescaling):
    register(_class, "keras.layers")
for _class in (Log, LogFeed, Trainer):
    register(_class, "tfrl")
