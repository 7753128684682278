"""The one function that turns a node of a config into an object, for new runs and for stored models.

A node has Hydra's form: `_target_` names a class or a function, and the other keys are its arguments. Unlike
`hydra.utils.instantiate`, this checks that the name is trusted before it imports anything, and it leaves any
`${...}` in a value as text.
"""

import inspect
import pkgutil
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from firth.config.settings import Configurable, parameters
from firth.config.trust import Trust, classes_in, is_trusted
from firth.core.errors import FirthError, close_spellings, in_one_line

_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")
_IN_FIRTH = re.compile(r"firth(\.[a-z]\w*)+\.[A-Z]\w*")


def instantiate(
    name: str,
    node: Any,
    trust_code: Trust = False,
    *,
    any_class: bool = False,
    target: Any = None,
    **extra: Any,
) -> Any:
    """Return the object that a node describes.

    Args:
        name: What error messages call the node.
        node: The `_target_` and its arguments, which may be nodes too. With `_partial_`, the call is postponed.
        trust_code: The classes from outside Firth that the node may name.
        any_class: Whether the target may be anything callable, and not only a `Configurable` class.
        target: A class that the caller has imported, to use instead of the one that the node names.
        extra: Further arguments, which replace those of the node.
    """
    target = target or find_target(name, node, trust_code, any_class)
    check_keys(name, node, target)
    given = {key: value for key, value in node.items() if key not in (*_HYDRA_KEYS, *extra)}
    recursive = node.get("_recursive_", True)
    nodes = {key: value for key, value in given.items() if recursive and classes_in(value)}
    prefix = "" if _is_configurable(target) else f"{name}."
    objects = {key: instantiate_all(prefix + key, value, trust_code) for key, value in nodes.items()}
    positional = instantiate_all(name, node.get("_args_", []), trust_code)
    call = partial(target, *positional, **given | objects | extra)
    if node.get("_partial_"):
        return call
    if _is_configurable(target):
        made = call()
        # Other objects cannot describe themselves, so their nodes are kept for `describe`.
        kept = {key: nodes[key] for key in nodes if not isinstance(objects[key], Configurable)}
        vars(made)["_argument_nodes"] = kept
        return made
    try:
        return call()
    except FirthError:
        raise
    except Exception as error:  # another library's class may raise anything
        raise FirthError(f"Cannot make {name}, a {node['_target_']}: {in_one_line(error)}") from error


def instantiate_all(name: str, value: Any, trust_code: Trust) -> Any:
    """Return a value with each node in it replaced by its object."""
    if isinstance(value, Mapping) and "_target_" in value:
        return instantiate(name, value, trust_code, any_class=True)
    if isinstance(value, Mapping):
        return {key: instantiate_all(f"{name}.{key}", item, trust_code) for key, item in value.items()}
    return [instantiate_all(name, item, trust_code) for item in value] if isinstance(value, list) else value


def find_target(name: str, node: object, trust_code: Trust = False, any_class: bool = False) -> Any:
    """Import the class that a node names, if it is trusted. The arguments are as for `instantiate`."""
    if not isinstance(node, Mapping) or not isinstance(target := node.get("_target_"), str):
        raise FirthError(f"{name} names no class. Choose one of its options, or set {name}._target_=CLASS.")
    untrusted = FirthError(
        f"{name} is a {target}, which is not part of Firth. "
        "To run it, add --trust-code, or in Python trust_code=True."
    )
    if not (is_trusted(target, trust_code) or _IN_FIRTH.fullmatch(target)):
        raise untrusted
    try:
        found = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise FirthError(
            f"Cannot import {target}, the class of {name}: {in_one_line(error)}. Is its folder on PYTHONPATH?"
        ) from error
    if _is_configurable(found):
        return found
    if not is_trusted(target, trust_code):  # a foreign object that a Firth module happens to import
        raise untrusted
    if not any_class:
        raise FirthError(f"{target} cannot serve as {name}: it derives from none of Firth's classes.")
    if not callable(found):
        raise FirthError(f"{target} cannot serve as {name}: it is neither a class nor a function.")
    return found


def accepted_by(target: Callable[..., Any]) -> list[str]:
    """Return the names of the arguments that a class or a function takes by keyword."""
    by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [parameter.name for parameter in _signature(target) if parameter.kind in by_keyword]


def check_keys(name: str, node: Mapping[str, Any], target: Any) -> None:
    """Refuse a key that the target has no argument for."""
    if _is_configurable(target):
        known, title = list(parameters(target)), target.__name__
    elif any(own.kind is own.VAR_KEYWORD for own in _signature(target)):
        return
    else:
        known, title = accepted_by(target), node["_target_"]
    for key in node:
        if key not in (*known, *_HYDRA_KEYS):
            raise FirthError(f"{name}.{key} does not apply to {title}.{close_spellings(str(key), known)}")


def _is_configurable(target: object) -> bool:
    return isinstance(target, type) and issubclass(target, Configurable)


def _signature(target: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(target).parameters.values())
    except ValueError:  # a built-in has no signature, and may take anything
        return _signature(lambda **_: None)
