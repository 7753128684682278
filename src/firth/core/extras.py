"""Imports that wait until a feature needs them."""

import importlib
from collections.abc import Callable
from typing import Any

from firth.core.errors import FirthError


def require(module: str, extra: str, feature: str) -> Any:
    """The module, or a message that says how to get it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FirthError(f"{feature} needs {module}. {how_to_install(extra)}") from error


def how_to_install(extra: str) -> str:
    return f"In Firth's folder, run: pip install '.[{extra}]'"


def imported_on_use(**homes: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, which imports each of these names from its home only when it is asked for."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"This module has no attribute {name!r}.")
        return getattr(importlib.import_module(homes[name]), name)

    return find
