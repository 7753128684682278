"""The copy of piped or in-memory text that a run or a sweep keeps until it has finished."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from firth.core.atomic import atomic_file
from firth.corpus.private import PRIVATE

_PATH_KEYS = ("path", "val_path", "test_path")


def keep_inputs(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Copy the temporary files of the config's data into the folder, and return a config that names the copies."""

    def keep(path: Path) -> Path:
        if not _is_temporary(path) or folder.is_relative_to(path.parent):
            return path
        if not (copy := folder.absolute() / PRIVATE / path.name).exists():
            with path.open("rb") as source, atomic_file(copy) as file:
                shutil.copyfileobj(source, file)
        return copy

    if config.get("launcher") and _is_temporary(model := Path(config.get("init_from") or "")):
        # A loaded model was saved on this machine, and the job will start on another.
        config = config | {"init_from": str(shutil.copytree(model, folder.absolute() / PRIVATE / model.name))}
    return _with_paths(config, keep)


def find_inputs(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a run's config with the present paths of its copies, since the folder may have moved."""

    def find(path: Path) -> Path:
        copies = (parent / PRIVATE / path.name for parent in (folder.absolute(), folder.absolute().parent))
        return next(filter(Path.exists, copies), path) if path.parent.name == PRIVATE else path

    return _with_paths(config, find)


def drop_inputs(folder: Path) -> None:
    """Delete the copies, with any tokens that were made of them."""
    shutil.rmtree(folder / PRIVATE, ignore_errors=True)


def _is_temporary(path: Path) -> bool:
    return path.parent.name.startswith(f"{PRIVATE}-")


def _with_paths(config: dict[str, Any], change: Callable[[Path], Path]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return str(change(Path(value))) if isinstance(value, str) and PRIVATE in value else value

    if not isinstance(data := config.get("data"), dict):
        return config
    return config | {"data": data | {key: changed(data[key]) for key in _PATH_KEYS if key in data}}
