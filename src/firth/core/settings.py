"""Objects as plain values, and back: `{"_target_": "firth.word2vec.SkipGram", "dim": 100}`.

Configs and stored models both use this form. A name in a stored file is code that someone else chose, so
unless the caller trusts it, it may name only a class of the `firth` package, or one that `conf/` names.
"""

import importlib
import inspect
import re
import sys
from collections.abc import Mapping
from typing import Any, Self

from firth.core.errors import FirthError, close_spellings
from firth.core.instantiation import Trust, find_target, instantiate, is_option, is_trusted, untrusted

_IN_FIRTH = re.compile(r"firth(\.[a-z]\w*)+\.[A-Z]\w*")


class Configurable:
    """Keeps each argument of its constructor in an attribute of the same name."""

    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in parameters(type(self))}

    def unbuilt(self) -> Self:
        """A new object with the same settings."""
        made = type(self)(**self.settings())
        vars(made)["_argument_nodes"] = vars(self).get("_argument_nodes", {})
        return made

    def describe(self) -> dict[str, Any]:
        """What `construct` needs to make this object again."""
        plain = {k: v.describe() if isinstance(v, Configurable) else v for k, v in self.settings().items()}
        nodes = {key: node for key, node in vars(self).get("_argument_nodes", {}).items() if key in plain}
        return {"_target_": public_name(type(self)), **plain, **nodes}


def parameters(kind: type) -> list[str]:
    """The named arguments of a constructor, with those that its **keywords pass on to a base class."""
    names: dict[str, None] = {}
    for base in kind.__mro__:
        if "__init__" in vars(base) and issubclass(base, Configurable):
            taken = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
            names |= dict.fromkeys(p.name for p in taken if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
            if not any(p.kind is p.VAR_KEYWORD for p in taken):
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


def construct(
    name: str, description: object, trust_code: Trust = False, kind: type | None = None, **extra: Any
) -> Any:
    """Make the object described, or one of the given `kind`.

    `name` is what errors call it, and `extra` holds further arguments. An argument may itself be a node with a
    `_target_`, of any class.
    """
    kind = kind or find_class(name, description, trust_code)
    assert isinstance(description, Mapping)
    known = parameters(kind)
    arguments, nodes = {}, {}
    for key, value in description.items():
        if key == "_target_":
            continue
        if key not in known:
            raise FirthError(
                f"{name}.{key} does not apply to {kind.__name__}.{close_spellings(str(key), known)}"
            )
        arguments[key] = value
        if isinstance(value, Mapping) and "_target_" in value and key not in extra:
            arguments[key] = make_argument(key, value, trust_code)
            if not isinstance(arguments[key], Configurable):
                nodes[key] = dict(value)
    made = kind(**arguments | extra)
    if nodes:  # such objects cannot describe themselves
        vars(made)["_argument_nodes"] = nodes
    return made


def make_argument(name: str, node: Mapping[str, Any], trust_code: Trust) -> Any:
    """One of Firth's kinds of object, or any other through Hydra."""
    target = node.get("_target_")
    if not node.get("_partial_") and isinstance(target, str):
        if _IN_FIRTH.fullmatch(target) and not is_option(target):
            return construct(name, node, trust_code)
        found = find_target(name, {"_target_": target}, trust_code)
        if isinstance(found, type) and issubclass(found, Configurable):
            return construct(name, node, trust_code)
    return instantiate(name, node, trust_code)


def find_class(name: str, description: object, trust_code: Trust = False) -> type:
    target = description.get("_target_") if isinstance(description, Mapping) else None
    if not isinstance(target, str):
        raise FirthError(f"{name} names no class. It needs a _target_.")
    in_firth = _IN_FIRTH.fullmatch(target)
    if not (in_firth or is_trusted(target, trust_code)):
        raise untrusted(name, target)
    module, _, attribute = target.rpartition(".")
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise FirthError(f"Cannot import {target}, the class of {name}: {error}.") from error
    if not (isinstance(kind, type) and issubclass(kind, Configurable)):
        if in_firth and not is_trusted(
            target, trust_code
        ):  # something that one of Firth's files has imported
            raise untrusted(name, target)
        raise FirthError(f"{target} cannot serve as {name}: it derives from none of Firth's classes.")
    return kind


def public_name(kind: type) -> str:
    """A class that one of Firth's packages exports goes by that package, so that its file is free to move."""
    package = ".".join(kind.__module__.split(".")[:2])
    exported = package.startswith("firth.") and getattr(sys.modules.get(package), kind.__name__, None) is kind
    return f"{package if exported else kind.__module__}.{kind.__qualname__}"
