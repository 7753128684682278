"""Finds the training, validation and test files of a folder by their names."""

import logging
import re
from pathlib import Path

from firth.core.errors import FirthError
from firth.io.locations import SPLITS_FILE
from firth.io.unpacking import is_hidden

log = logging.getLogger(__name__)

_NAMES = {"train": ("train",), "val": ("dev", "val", "valid", "validation"), "test": ("test",)}


def splits_named(name: str) -> list[str]:
    """Return the splits that a file's name mentions."""
    words = set(re.findall("[a-z]+", name.lower()))
    return [split for split, names in _NAMES.items() if words & set(names)]


def files_by_split(path: object) -> dict[str, list[Path]]:
    """Return the files of each split in a local folder, or an empty dict if it has no training file."""
    files = _children(path)
    found = {split: [file for file in files if split in splits_named(file.name)] for split in _NAMES}
    return {split: named for split, named in found.items() if named} if found["train"] else {}


def report_unused(path: object, found: dict[str, list[Path]]) -> None:
    """Warn about the files of a folder that belong to none of the splits in `found`."""
    used = {file for named in found.values() for file in named}
    if found and (others := [file.name for file in _children(path) if file not in used]):
        log.warning(
            "Warning: training on %s, and leaving out %s. To use other files, give data.path as a glob or a list.",
            ", ".join(file.name for file in found["train"]),
            ", ".join(others),
        )


def held_out_files(path: str | Path) -> list[list[Path]]:
    """Return the test files and then the validation files of a folder that is divided into splits."""
    found = files_by_split(path)
    if not (held_out := [found[split] for split in ("test", "val") if split in found]) and found:
        problem = f"{path} has training data, and no file for testing or validation."
        raise FirthError(f"{problem} Name the file to read.")
    return held_out


def refuse_divided(path: str | Path) -> None:
    """Refuse to train on the whole of a folder that also holds validation or test files."""
    found = files_by_split(path)
    if held_out := [file.name for files in found.values() for file in files if file not in found["train"]]:
        raise FirthError(
            f"{path} holds {held_out[0]} beside {found['train'][0].name}, and both would be trained on. "
            "Give the training files as data.path, and the others as data.val_path or data.test_path. "
            "To train on every file, end data.path with /**."
        )


def _children(path: object) -> list[Path]:
    folder = Path(path).expanduser() if isinstance(path, str | Path) and path else None
    files = sorted(folder.iterdir()) if folder and folder.is_dir() else []
    return [file for file in files if not is_hidden(file.name) and file.name != SPLITS_FILE]
