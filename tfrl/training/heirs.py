"""Lets a user's subclass have the gin bindings of the class that it replaces."""

import inspect
import warnings
from collections.abc import Callable, Container

import gin

from tfrl.training.bindings import Name, references, values


def inherit(built_in: Container[str], parameters: Callable[[type], list[str]]) -> dict[Name, Name]:
    """Binds the subclasses in gin's state, and returns each binding that has passed on, with its new name.

    A class that is still named keeps its bindings to itself, so that a run's own `config.gin` reads the same.
    """
    bound, passed = values(gin.config_str()), {}
    named = references(" ".join(bound.values()), "@")
    for heir in sorted(name for name in named if name not in built_in):
        if not inspect.isclass(kind := _configurable(heir)):
            continue
        for base in (base.__name__ for base in kind.__mro__ if base.__name__ not in named):
            for name, value in list(bound.items()):
                owner, _, argument = name.parameter.partition(".")
                if owner == base and argument not in parameters(kind):
                    warnings.warn(f"{heir} takes no {argument}, so {name} is not used: give it **kwargs", stacklevel=1)
                elif owner == base and (new := Name(name.scope, f"{heir}.{argument}")) not in bound:
                    passed[name], bound[new] = new, value
                    gin.parse_config(f"{new} = {value}")
    return passed


def _configurable(name: str) -> object:
    """None for what only looked like a reference, in a text."""
    try:
        return gin.get_configurable(name)
    except ValueError:
        return None
