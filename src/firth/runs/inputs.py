"""Copies of piped text, in-memory text and `init_from`, which a run or a sweep keeps until it has finished."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from firth.inference.loading import locate
from firth.io.atomic import atomic_file, atomic_folder
from firth.io.cache import short_hash
from firth.io.private import PRIVATE

PATH_KEYS = ("path", "val_path", "test_path")


def keep_inputs(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Copy the temporary files of the config's data into the folder, and return a config that names the copies."""

    def keep(path: Path) -> Path:
        is_temporary = path.parent.name.startswith(f"{PRIVATE}-")
        if not is_temporary or folder.is_relative_to(path.parent):
            return path
        if not (copy := folder.absolute() / PRIVATE / path.name).exists():
            with path.open("rb") as source, atomic_file(copy) as file:
                shutil.copyfileobj(source, file)
        return copy

    return _with_paths(config, keep)


def keep_init_from(config: dict[str, Any], folder: Path) -> None:
    """Copy a local `init_from` for a job that will begin later, using hard links where possible."""
    name = config.get("init_from")
    if not name or not Path(name).exists() or (copy := _copy_of(name, folder)).exists():
        return
    model = locate(name)
    with atomic_folder(copy) as stage:
        # The modules of a sentence-transformers model have numbered folders.
        for file in [*model.glob("*"), *model.glob("[0-9]*_*/*")] if model.is_dir() else [model]:
            if file.is_file():
                _link_or_copy(file, stage / file.relative_to(model.parent))


def find_inputs(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return a run's config with the current paths of its copies, since the folder may have moved."""
    parents = folder.absolute(), folder.absolute().parent  # a job's copies are in the folder of its sweep

    def find(path: Path) -> Path:
        copies = (parent / PRIVATE / path.name for parent in parents)
        return next(filter(Path.exists, copies), path) if path.parent.name == PRIVATE else path

    if (name := config.get("init_from")) and not Path(str(name)).exists():
        models = (str(model) for parent in parents for model in _copy_of(name, parent).glob("*"))
        config = config | {"init_from": next(models, name)}
    return _with_paths(config, find)


def drop_inputs(folder: Path) -> None:
    """Delete the copies and any token store that was built from them."""
    shutil.rmtree(folder / PRIVATE, ignore_errors=True)


def _copy_of(init_from: object, folder: Path) -> Path:
    return folder / PRIVATE / f"init_from-{short_hash(str(init_from))[:8]}"


def _link_or_copy(file: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    try:
        copy.hardlink_to(file.resolve())
    except OSError:  # for example, across file systems
        shutil.copyfile(file, copy)


def _with_paths(config: dict[str, Any], change: Callable[[Path], Path]) -> dict[str, Any]:
    def changed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(changed, value))
        return str(change(Path(value))) if isinstance(value, str) and PRIVATE in value else value

    if not isinstance(data := config.get("data"), dict):
        return config
    return config | {"data": data | {key: changed(data[key]) for key in PATH_KEYS if key in data}}
