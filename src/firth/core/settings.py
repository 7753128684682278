"""Objects as plain values, and back: `{"_target_": "firth.word2vec.SkipGram", "dim": 100}`.

Configs and stored models both use this form. A name in a stored file is code that someone else chose, so
unless the caller trusts it, it may name only one of Firth's own public classes.
"""

import importlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

from firth.core.errors import FirthError, close_spellings


class Configurable:
    """Keeps each argument of its constructor in an attribute of the same name."""

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in parameters(type(self))}

    def describe(self) -> dict[str, Any]:
        """What `construct` needs to make this object again."""
        plain = {k: v.describe() if isinstance(v, Configurable) else v for k, v in self.settings().items()}
        return {"_target_": _public_name(type(self)), **plain}


def parameters(kind: type) -> list[str]:
    """The named arguments of a constructor, with those that its **keywords pass on to a base class."""
    names: dict[str, None] = {}
    for base in kind.__mro__:
        if "__init__" in vars(base) and issubclass(base, Configurable):
            own = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names |= dict.fromkeys(p.name for p in own if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            if not any(p.kind is p.VAR_KEYWORD for p in own):
                break
    return list(names)


def section(config: Mapping[str, Any], name: str, known: list[str] | None = None) -> dict[str, Any]:
    """A group of settings, which may hold only the `known` keys."""
    if name not in config:
        raise FirthError(f"The config has no {name}.")
    if not isinstance(group := config[name], Mapping):
        raise FirthError(f"{name} is a group of settings. Set {name}.KEY=VALUE, not {name}={group}.")
    for key in group:
        if known and key not in known:
            raise FirthError(f"{name}.{key} is not a setting.{close_spellings(key, known)}")
    return dict(group)


def construct(name: str, description: object, trust_code: bool = False, **extra: Any) -> Any:
    """Make the object described. `name` is what errors call it, and `extra` holds further arguments."""
    kind = find_class(name, description, trust_code)
    assert isinstance(description, Mapping)
    known = parameters(kind)
    arguments = {}
    for key, value in description.items():
        if key == "_target_":
            continue
        if key not in known:
            raise FirthError(
                f"{name}.{key} does not apply to {kind.__name__}.{close_spellings(str(key), known)}"
            )
        nested = isinstance(value, Mapping) and "_target_" in value
        arguments[key] = construct(key, value, trust_code) if nested else value
    return kind(**arguments | extra)


def find_class(name: str, description: object, trust_code: bool = False) -> type:
    target = description.get("_target_") if isinstance(description, Mapping) else None
    if not isinstance(target, str):
        raise FirthError(f"{name} names no class. It needs a _target_.")
    if not trust_code and not re.fullmatch(r"firth\.[a-z][a-z0-9]*\.[A-Z]\w*", target):
        raise FirthError(f"{name} is a {target}, which is not part of Firth. To run it, add --trust-code.")
    module, _, attribute = target.rpartition(".")
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise FirthError(f"Cannot import {target}, the class of {name}: {error}.") from error
    if not (isinstance(kind, type) and issubclass(kind, Configurable)):
        raise FirthError(f"{target} cannot serve as {name}: it derives from none of Firth's classes.")
    return kind


def _public_name(kind: type) -> str:
    """Firth's classes go by their package, so that their files are free to move."""
    own = kind.__module__.startswith("firth.")
    return ".".join([*kind.__module__.split(".")[: 2 if own else None], kind.__qualname__])
