"""Lets a user's subclass have the gin bindings of the class that it replaces."""

import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping

import gin

from tfrl.training.bindings import Name, references, values

_BUILT_IN = "tfrl", "keras", "tfp"


def inherit(homes: Mapping[str, str], parameters: Callable[[type], list[str]]) -> dict[Name, Name]:
    """Binds the subclasses in gin's state, and returns each binding that has passed on, with its new name.

    `homes` has the module of each class that tfrl registered. One with gin's own decorator needs no help.
    """
    bound, passed = values(gin.config_str()), {}
    while pairs := list(_successions(bound, homes)):  # A class may be named only in the bindings that have just gone.
        for heir, kind, name in pairs:
            argument = name.parameter.partition(".")[2]
            if argument not in parameters(kind):
                warnings.warn(f"{heir} takes no {argument}, so {name} is not used: give it **kwargs", stacklevel=1)
            elif (new := Name(name.scope, f"{heir}.{argument}")) not in bound:
                passed[name], bound[new] = new, bound[name]
                gin.parse_config(f"{new} = {bound[new]}")
        for *_, name in pairs:
            bound.pop(name, None)
    return passed


def _successions(bound: dict[Name, str], homes: Mapping[str, str]) -> Iterator[tuple[str, type, Name]]:
    """Each heir, its class, and a binding of one of its bases, the nearest first.

    A base that is still named keeps its bindings to itself, so that a run's own `config.gin` reads the same.
    """
    named = references(" ".join(bound.values()), "@")
    for heir in sorted(name for name in named if homes.get(name, "").partition(".")[0] not in _BUILT_IN):
        try:
            kind = gin.get_configurable(heir)
        except KeyError, ValueError:  # Several have that name, or it only looked like a reference, in a text.
            continue
        for base in (base.__name__ for base in (kind.__mro__ if inspect.isclass(kind) else ())):
            if base in homes and base not in named:
                yield from ((heir, kind, name) for name in bound if name.parameter.startswith(f"{base}."))
