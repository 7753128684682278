"""Checks on settings. Each raises a `FirthError` that names the setting, or else returns the value."""

import math
import os
from collections.abc import Collection
from numbers import Integral, Real
from pathlib import Path
from typing import TypeVar

from firth.core.errors import FirthError

T = TypeVar("T")


def integer(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise FirthError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def optional_integer(name: str, value: object, low: int = 1, high: float = math.inf) -> int | None:
    """Check an integer setting that may be None."""
    return None if value is None else integer(name, value, low, high)


def number(name: str, value: object, *, positive: bool = False, below: float = math.inf) -> float:
    """Check a finite number that is not negative."""
    if isinstance(value, Real) and not isinstance(value, bool):
        result = float(value)
        if (result > 0 if positive else result >= 0) and result < below:
            return result
    bounds = "above 0" if positive else "of at least 0"
    if below < math.inf:
        bounds += f" and below {below}"
    raise FirthError(f"{name} must be a number {bounds}, not {value!r}.")


def share(name: str, value: object) -> float:
    """Check a number from 0 to 1, inclusive."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise FirthError(f"{name} is a share, from 0 to 1, and not {value!r}.")
    return float(value)


def at_least(name: str, value: object, low: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) < math.inf:
        raise FirthError(f"{name} must be a number of at least {low}, not {value!r}.")
    return float(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise FirthError(f"{name} must be one of {', '.join(options)}, not {value!r}.")
    return value


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise FirthError(f"{name} must be true or false, not {value!r}.")
    return value


def optional_flag(name: str, value: object) -> bool | None:
    """Check a boolean setting that may be None."""
    return None if value is None else flag(name, value)


def instance(name: str, value: T, kind: type | tuple[type, ...], example: str) -> T:
    if not isinstance(value, kind):
        given = f"of type {type(value).__name__}"
        if isinstance(value, type):
            given = f"the class {value.__name__}"
        raise FirthError(f"{name} must be something like {example}, and not {given}.")
    return value


def path(name: str, value: object) -> Path:
    return Path(instance(name, value, (str, os.PathLike), '"runs/mine"')).expanduser()  # type: ignore[arg-type]
