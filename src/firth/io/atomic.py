"""Atomic writes, which either finish or leave the target unchanged.

The content is staged beside its target, because a rename is atomic only within one file system.
"""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from firth.core.errors import FirthError


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` if the block ends without an error."""
    with _staged(path) as stage, stage.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a folder that becomes `path` if the block ends without an error. `path` must be absent or empty."""
    with _staged(path) as stage:
        stage.mkdir()
        yield stage
        for child in filter(Path.is_file, stage.rglob("*")):
            # Only Windows needs write access to sync, and a hard link to a read-only file would refuse it.
            with child.open("rb+" if os.name == "nt" else "rb") as file:
                os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def remove_leftovers(folder: Path) -> None:
    """Delete what killed processes had staged in a folder. No other process may be writing to the folder."""
    for stage in folder.glob(".*.partial"):
        _remove(stage)


@contextmanager
def _staged(path: Path) -> Iterator[Path]:
    stage = path.parent / f".{path.name[:100]}.{secrets.token_hex(4)}.partial"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield stage
        stage.replace(path)
    except OSError as error:
        raise FirthError(f"Cannot write {path}: {error.strerror or error}.") from error
    except Exception as error:
        # safetensors and tokenizers are written in Rust, and report a failed write in errors of their own.
        if isinstance(error, FirthError) or not (code := re.search(r"\(os error (\d+)\)", str(error))):
            raise
        raise FirthError(f"Cannot write {path}: {os.strerror(int(code[1]))}.") from error
    finally:
        _remove(stage)


def _remove(stage: Path) -> None:
    if os.path.isdir(stage):  # noqa: PTH112 (unlike Path.is_dir, this never raises)
        shutil.rmtree(stage, ignore_errors=True)
    elif os.path.lexists(stage):
        stage.unlink()
