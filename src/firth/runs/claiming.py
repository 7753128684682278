"""Claim a folder for a new run or sweep.

An empty marker file shows that a folder is being set up, and writing its content completes the claim. If the
process dies before then, nothing has been trained there, and the folder is free again.
"""

import itertools
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from firth.core.errors import FirthError
from firth.io.atomic import remove_leftovers
from firth.io.formats import stamp, write_json
from firth.io.private import PRIVATE
from firth.runs.folder import RunFolder
from firth.runs.inputs import drop_inputs, keep_inputs

_LOCK, _MARKERS = ".lock", ("run.json", "sweep.json")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder's lock. The operating system releases the lock however the process ends."""
    try:
        held = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout as error:
        raise _FolderInUse(f"The run in {folder} is still going, in another process.") from error
    except OSError as error:
        raise _unusable(folder, error) from error
    with held:
        yield


def check_free(path: Path) -> None:
    try:
        if path.exists() and not (path.is_dir() and _never_began(path)):
            raise _FolderInUse(
                f"run_dir {path} is in use, and Firth never overwrites. Choose a new or empty folder, "
                "or go on with a stopped run by firth resume."
            )
    except OSError as error:
        raise _unusable(path, error) from error


@contextmanager
def claim(path: Path | None, name: str, marker: str = "run.json") -> Iterator[Path]:
    """Create and lock a free folder, and yield it. The caller must write the marker last.

    If two runs want the same folder, exactly one gets it. Without a `path`, the folder is runs/TIME_NAME.
    """
    stem = f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{name}"
    for attempt in itertools.count(1):
        folder = path or Path("runs", f"{stem}_{attempt}" if attempt > 1 else stem)
        with ExitStack() as held:
            try:
                check_free(folder)
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(locked(folder))
                check_free(folder)
                _clear(folder)
                (folder / marker).touch()
            except _FolderInUse:
                if path:
                    raise
                continue
            except OSError as error:
                raise _unusable(folder, error) from error
            yield folder
            return


def new_run(
    path: Path | None, name: str, config: dict[str, Any], marker: Mapping[str, Any] | None = None
) -> RunFolder:
    """Create a run folder that holds the config and the marker, so that the run can start from it."""
    with claim(path, name) as claimed:
        folder = RunFolder(claimed)
        folder.write_config(keep_inputs(config, claimed) | {"run_dir": str(folder.path)})
        write_json(folder.marker, stamp("firth-run") | dict(marker or {}))
    return folder


class _FolderInUse(FirthError):
    """The folder belongs to another run."""


def _never_began(folder: Path) -> bool:
    """Return whether a folder is empty, or holds only the remains of an interrupted claim."""
    found = {child.name: child for child in _contents(folder)}
    marker = next((name for name in _MARKERS if name in found and not found[name].stat().st_size), None)
    others = [child for name, child in found.items() if name != marker and not (marker and name == PRIVATE)]
    if marker == "sweep.json":
        return all(child.name.isdecimal() and child.is_dir() and _is_waiting(child) for child in others)
    return all(marker and child.name == "config.yaml" for child in others)


def _is_waiting(job: Path) -> bool:
    with suppress(FirthError):
        return _never_began(job) or "corpus" not in RunFolder(job).read_marker()
    return False


def _contents(folder: Path) -> list[Path]:
    return [child for child in folder.iterdir() if child.name != _LOCK and not child.match(".*.partial")]


def _clear(folder: Path) -> None:
    """Empty a folder. The marker is deleted last, so that the folder is still free if the process is killed."""
    remove_leftovers(folder)
    drop_inputs(folder)
    for child in sorted(_contents(folder), key=lambda child: child.name in _MARKERS):
        if child.is_dir():
            (child / "run.json").write_bytes(b"")
            _clear(child)
            shutil.rmtree(child)
        else:
            child.unlink()


def _unusable(path: Path, error: OSError) -> FirthError:
    return FirthError(f"Cannot use {path} as the run folder: {error.strerror}. Set run_dir to another place.")
