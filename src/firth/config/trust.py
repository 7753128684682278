"""Which classes a config may name.

A `_target_` is code. One rule holds wherever settings are read: they may name Firth's classes, those that an
option in `conf/` names, and those that the caller trusts. A new run trusts the classes in the user's own config.
"""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

import yaml

Trust = bool | Collection[str]
"""The classes from outside Firth that settings may name: all, none, or those with these names."""


def conf_folder() -> Path:
    """Return Firth's `conf/`, which is inside the package in a wheel, and beside `src` in a checkout."""
    package = Path(__file__).parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parents[1] / "conf"


def is_trusted(target: str, trust_code: Trust) -> bool:
    """Return whether the caller or an option in `conf/` vouches for this class or function."""
    return (
        trust_code if isinstance(trust_code, bool) else target in trust_code
    ) or target in _classes_in_conf()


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
    """Return the names in every option of a folder of configs."""
    return classes_in([yaml.safe_load(path.read_bytes()) for path in folder.glob("*/*.yaml")])


@cache
def _classes_in_conf() -> set[str]:
    return classes_in_folder(conf_folder())
