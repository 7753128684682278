"""Objects that describe themselves as plain values, such as `{"_target_": "firth.word2vec.SkipGram", "dim": 100}`.

Configs and stored models both use this form, and `instantiation.py` turns it back into an object.
"""

import inspect
import sys
from collections.abc import Collection, Mapping
from typing import Any, Self

from firth.core.errors import FirthError, close_spellings


class Configurable:
    """A class that keeps each argument of its constructor in an attribute of the same name."""

    def settings(self) -> dict[str, Any]:
        """Return the arguments of the constructor."""
        return {name: getattr(self, name) for name in parameters(type(self))}

    def unbuilt(self) -> Self:
        """Return a new object with the same settings."""
        made = type(self)(**self.settings())
        vars(made)["_argument_nodes"] = vars(self).get("_argument_nodes", {})
        return made

    def describe(self) -> dict[str, Any]:
        """Return the node from which `instantiate` makes this object again."""
        plain = {k: v.describe() if isinstance(v, Configurable) else v for k, v in self.settings().items()}
        nodes = {key: node for key, node in vars(self).get("_argument_nodes", {}).items() if key in plain}
        return {"_target_": public_name(type(self)), **plain, **nodes}


def parameters(kind: type) -> dict[str, Any]:
    """Return a constructor's arguments and defaults, including those that it passes on to a base class."""
    defaults: dict[str, Any] = {}
    for base in kind.__mro__:
        if "__init__" in vars(base) and issubclass(base, Configurable):
            taken = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            for own in taken:
                if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD):
                    defaults.setdefault(own.name, own.default)
            if not any(own.kind is own.VAR_KEYWORD for own in taken):
                break
    return defaults


def section(config: Mapping[str, Any], name: str, known: Collection[str] | None = None) -> dict[str, Any]:
    """Return a section of a config, and refuse any key in it that is not among the `known` ones."""
    if name not in config:
        raise FirthError(f"The config has no {name}.")
    if not isinstance(group := config[name], Mapping):
        raise FirthError(f"{name} is a group of settings. Set {name}.KEY=VALUE, not {name}={group}.")
    for key in group:
        if known and key not in known:
            raise FirthError(f"{name}.{key} is not a setting.{close_spellings(key, known)}")
    return dict(group)


def public_name(kind: type) -> str:
    """Return a class's `_target_`. Firth's classes are named by their package, so that their files can move."""
    package = vars(kind).get("exported_from") or ".".join(kind.__module__.split(".")[:2])
    exported = package.startswith("firth.") and getattr(sys.modules.get(package), kind.__name__, None) is kind
    return f"{package if exported else kind.__module__}.{kind.__qualname__}"
