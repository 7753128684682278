"""Packages that only some features need."""

import importlib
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
