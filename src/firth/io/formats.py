"""The version of each stored format, and the JSON files that carry it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from firth.core.errors import FirthError
from firth.io.atomic import write_text

VERSIONS = {"firth-model": 3, "firth-run": 3, "firth-sweep": 2, "firth-checkpoint": 3, "firth-token-store": 1}


def stamp(name: str) -> dict[str, Any]:
    return {"format": name, "format_version": VERSIONS[name]}


def check_stamp(name: str, content: object, origin: object) -> None:
    """Refuse content that is in another format, or in a newer version than this release can read."""
    version = content.get("format_version") if isinstance(content, Mapping) else None
    if not isinstance(content, Mapping) or content.get("format") != name or not isinstance(version, int):
        raise FirthError(f"{origin} is not in the {name} format.")
    if version > VERSIONS[name]:
        raise FirthError(
            f"{origin} has {name} version {version}, and this Firth reads up to version {VERSIONS[name]}. "
            "Upgrade Firth to open it."
        )


def write_json(path: Path, content: object, indent: int | None = 1) -> None:
    if isinstance(content, list) and set(map(type, content)) == {str}:  # the same text, ten times as fast
        text = "[\n " + json.dumps(content, ensure_ascii=False, separators=(",\n ", ":"))[1:-1] + "\n]"
    else:
        text = json.dumps(content, ensure_ascii=False, allow_nan=False, indent=indent)
    write_text(path, text + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise FirthError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise FirthError(f"{path} is damaged: {error}. Restore it from a copy.") from error
