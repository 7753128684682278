"""Decides which classes a config may name.

A `_target_` runs code, so one rule holds wherever settings are read: they may name Firth's classes, the classes in
`conf/`, and the classes that the caller trusts. A new run trusts the classes in the user's own config.
"""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import yaml

# The classes from outside Firth that settings may name: all, none, or those with the given names.
Trust = bool | Collection[str]


def conf_folder() -> Path:
    """Return Firth's `conf/`, which is inside the package in a wheel, and beside `src` in a checkout."""
    package = Path(__file__).parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def is_trusted(target: str, trust_code: Trust) -> bool:
    """Return whether the caller or an option in `conf/` vouches for this class or function."""
    by_caller = trust_code if isinstance(trust_code, bool) else target in trust_code
    return by_caller or target in _classes_in_conf()


def needs_trust(config: object) -> bool:
    """Return whether a config names code from outside Firth."""
    return not all(target.startswith("firth.") or is_trusted(target, False) for target in classes_in(config))


def classes_in(config: object) -> set[str]:
    """Return the name of every class or function in a config, or in a list of configs."""
    if isinstance(config, Mapping):
        own = {str(config["_target_"])} if config.get("_target_") is not None else set()
        return own | classes_in(list(config.values()))
    return set().union(*map(classes_in, config)) if isinstance(config, list | tuple) else set()


def classes_in_folder(folder: Path) -> set[str]:
    """Return the name of every class or function in the config groups of a folder."""
    return classes_in([yaml.safe_load(path.read_bytes()) for path in folder.glob("*/*.yaml")])


@cache
def _classes_in_conf() -> set[str]:
    return classes_in_folder(conf_folder())
