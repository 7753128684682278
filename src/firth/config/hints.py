"""Suggestions for an unknown config key, based on the files in `conf/`."""

import difflib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import yaml

_GROUPS = (
    "model data approximation tokenizer permutation hardware logger callbacks optimizer scheduler backbone"
)


def hint(key: str, conf: Path, keyword: bool = False) -> str:
    """Return advice on an unknown key. With `keyword`, it is a keyword of `firth.train`: the last part of a key."""
    owners = defaultdict(list)
    for path in (path for group in _GROUPS.split() for path in sorted((conf / group).glob("*.yaml"))):
        for name in set(_keys(path, conf)):
            owners[name].append(f"{path.parent.name}={path.stem}")
    if key in owners:
        return f"It comes with {' or '.join(owners[key])}."
    if keyword and (options := [option for name in owners if _name(name) == key for option in owners[name]]):
        return f"It comes with {' or '.join(dict.fromkeys(options))}."
    known = sorted({*owners, *_keys(conf / "config.yaml", conf)} - {key})
    nearest = difflib.get_close_matches(_name(key), map(_name, known), n=1, cutoff=0.7)
    if meant := [other for other in known if _name(other) in nearest]:
        return f"Did you mean {' or '.join(meant)}?"
    if keyword:
        return "firth train --help lists the settings."
    return "Add --help to the same options to list theirs. To add a new key, put + before it."


def _keys(path: Path, conf: Path) -> Iterator[str]:
    """Yield the settings and groups that a config file defines, including those of the files in its defaults."""
    text = path.read_text(encoding="utf-8")
    content = yaml.safe_load(text) or {}
    for entry in content.pop("defaults", []):
        if isinstance(entry, dict):
            yield from (group.lstrip("/") for group in entry if not group.startswith("override "))
        elif entry != "_self_":
            included = conf / f"{entry[1:]}.yaml" if entry[0] == "/" else path.parent / f"{entry}.yaml"
            yield from _keys(included, conf)
    if path.parent != conf and not text.startswith("# @package _global_"):
        content = {path.parent.name: content}
    content.pop("hydra", None)
    for section, value in content.items():
        yield from (f"{section}.{name}" for name in value) if isinstance(value, dict) else [section]


def _name(key: str) -> str:
    return key.rpartition(".")[2]
