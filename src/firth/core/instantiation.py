"""Objects of any class from a config, through `hydra.utils.instantiate`: callbacks, loggers, optimisers, ...

A `_target_` is code. One rule holds wherever settings are read: they may name Firth's classes, those that an
option in `conf/` names, and those that the caller trusts. A new run trusts the classes in the user's own config.
"""

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from firth.core.errors import FirthError, close_spellings, in_one_line

Trust = bool | Collection[str]
"""The classes from outside Firth that settings may name: all, none, or those with these names."""

_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")


def conf_folder() -> Path:
    """Inside the package when it came from a wheel, and beside `src` in a checkout."""
    package = Path(__file__).parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def instantiate(name: str, node: object, trust_code: Trust, partial: bool | None = None) -> Any:
    """The object that a node describes, or a `functools.partial` of it. `name` is what errors call it."""
    from hydra.errors import InstantiationException
    from hydra.utils import instantiate as make

    target = find_target(name, node, trust_code)
    assert isinstance(node, Mapping)
    check_node(name, node, target)
    options = {"_convert_": "all"} | ({} if partial is None else {"_partial_": partial})
    try:
        return make(_literal({**node, **options}))
    except InstantiationException as error:
        cause = error.__cause__ or error
        if isinstance(cause, FirthError):
            raise cause from None
        raise FirthError(f"Cannot make {name}, a {node['_target_']}: {in_one_line(cause)}") from error


def find_target(name: str, node: object, trust_code: Trust) -> Callable[..., Any]:
    """The class or function that a node names, once every name within the node has proved safe to run."""
    from hydra._internal.utils import _locate  # hydra.utils.get_object would also log a traceback

    if not isinstance(node, Mapping) or not isinstance(node.get("_target_"), str):
        raise FirthError(f"{name} names no class. Choose one of its options, or set {name}._target_=CLASS.")
    for target in _targets(node):
        if not is_trusted(target, trust_code):
            raise untrusted(name, target)
    try:
        found = _locate(node["_target_"])
    except (ImportError, ValueError) as error:
        cause = in_one_line(error.__cause__ or error)
        raise FirthError(
            f"Cannot import {node['_target_']}, the class of {name}: {cause}. Is its folder on PYTHONPATH?"
        ) from error
    if not callable(found):
        raise FirthError(f"{node['_target_']} cannot serve as {name}: it is neither a class nor a function.")
    return found


def is_trusted(target: object, trust_code: Trust) -> bool:
    """Return whether settings may name this class or function, whatever it is."""
    named = trust_code if isinstance(trust_code, bool) else isinstance(target, str) and target in trust_code
    return named or is_option(target)


def classes_in(config: object) -> set[str]:
    """Return the name of every class or function in a config, or in a list of configs."""
    return {target for target in _targets(config) if isinstance(target, str)}


def classes_in_folder(folder: Path) -> set[str]:
    """Return the names in every option of a folder of configs."""
    return classes_in([yaml.safe_load(path.read_bytes()) for path in folder.glob("*/*.yaml")])


def is_option(target: object) -> bool:
    """Whether an option in `conf/` names it. That folder is part of the program, in a fork too."""
    return isinstance(target, str) and target in _targets_in_conf()


def untrusted(name: str, target: object) -> FirthError:
    return FirthError(
        f"{name} is a {target}, which is not part of Firth. "
        "To run it, add --trust-code, or in Python trust_code=True."
    )


def accepted_by(target: Callable[..., Any]) -> list[str]:
    """The names of its arguments."""
    kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [name for name, parameter in _signature(target).items() if parameter.kind in kinds]


def _signature(target: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(target).parameters
    except ValueError:  # a built-in
        return inspect.signature(lambda **_: None).parameters


def check_node(name: str, node: Mapping[str, Any], target: Callable[..., Any]) -> None:
    """Refuse a key that the target has no argument for."""
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in _signature(target).values()):
        return
    known = accepted_by(target)
    for key in node:
        if key not in (*known, *_HYDRA_KEYS):
            raise FirthError(
                f"{name}.{key} does not apply to {node['_target_']}.{close_spellings(key, known)}"
            )


def needs_trust(config: object) -> bool:
    return not all(str(target).startswith("firth.") or is_option(str(target)) for target in _targets(config))


def _targets(node: object) -> Iterator[object]:
    if isinstance(node, Mapping):
        if "_target_" in node:
            yield node["_target_"]
        node = list(node.values())
    if isinstance(node, list | tuple):
        for child in node:
            yield from _targets(child)


@cache
def _targets_in_conf() -> set[str]:
    return classes_in_folder(conf_folder())


def _literal(node: Any) -> Any:
    """The config has been resolved already, so any `${...}` that is left in it is text."""
    if isinstance(node, Mapping):
        return {key: _literal(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_literal(value) for value in node]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", node) if isinstance(node, str) else node
