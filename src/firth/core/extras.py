"""Lazy imports, for optional dependencies and for modules that are slow to import."""

import importlib
from collections.abc import Callable
from typing import Any

from firth.core.errors import FirthError


def require(module: str, extra: str, feature: str) -> Any:
    """Import an optional dependency, or raise an error that names the extra to install for `feature`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise FirthError(f"{feature} needs {module}. {how_to_install(extra)}") from error


def how_to_install(extra: str) -> str:
    return f"In Firth's folder, run: pip install '.[{extra}]'"


def imported_on_use(**modules: str) -> Callable[[str], Any]:
    """Return a module-level `__getattr__` that imports each name from the given module on first use."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"This module has no attribute {name!r}.")
        return getattr(importlib.import_module(modules[name]), name)

    return find
