"""Prints docs/api.md, from the public names' signatures and docstrings."""

import importlib
import inspect
import re
from collections.abc import Iterator
from typing import Any

MODULES = ["tfrl", *(f"tfrl.{name}" for name in ("agents", "agents.bandits", "augmentation", "data", "drivers"))]
MODULES += [f"tfrl.{name}" for name in ("environments", "environments.bandits", "evaluation", "metrics", "networks")]
MODULES += [f"tfrl.{name}" for name in ("ops", "optimizers", "policies", "seeding", "specs")]


def signature(name: str, target: Any) -> str:
    """Without annotations, which the source has."""

    def shown(parameter: inspect.Parameter) -> inspect.Parameter:
        named = callable(default := parameter.default) and default is not parameter.empty
        return parameter.replace(annotation=parameter.empty, default=f"<{default.__name__}>" if named else default)

    function = target.__init__ if inspect.isclass(target) and not issubclass(target, tuple) else target
    parameters = [] if function is object.__init__ else inspect.signature(function).parameters.values()
    return f"`{name}{inspect.Signature([shown(x) for x in parameters if x.name != 'self'])}`".replace("'<", "").replace(
        ">'", ""
    )


def prose(target: Any) -> str:
    """The docstring, with each entry of `Args:` and `Attributes:` as an item of a list."""
    text = inspect.cleandoc(vars(target).get("__doc__") or "" if inspect.isclass(target) else target.__doc__ or "")
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", re.sub(r"\n {8}", " ", text), flags=re.MULTILINE)
    return re.sub(r"^ {4}(\w+):", r"- `\1`:", text, flags=re.MULTILINE)


def entries(module: Any) -> Iterator[str]:
    own = [name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
    for name in sorted(getattr(module, "__all__", own)):
        target = getattr(module, name)
        if not name.startswith("_") and (inspect.isclass(target) or inspect.isfunction(target)):
            yield from (f"### {name}", signature(name, target), prose(target))
            for method_name, method in vars(target).items() if inspect.isclass(target) else ():
                if inspect.isfunction(method) and method.__doc__ and not method_name.startswith("_"):
                    yield f"{signature(f'.{method_name}', method)}: {prose(method)}"


def reference() -> str:
    parts = ["# API reference", "`make reference` builds this page from the docstrings."]
    for module in map(importlib.import_module, MODULES):
        parts += [f"## {module.__name__}", prose(module), *entries(module)]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    print(reference(), end="")
