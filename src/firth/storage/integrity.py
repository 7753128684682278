"""Detects damage to stored files. A damaged tensor would otherwise load silently with wrong values."""

import hashlib
import logging
import zipfile
from collections.abc import Iterable
from pathlib import Path

from firth.core.errors import FirthError
from firth.io.cache import file_digest

log = logging.getLogger(__name__)


def checksum(path: Path) -> str:
    """Return the SHA-256 of a file. Line endings in JSON are normalised first, because Git may change them."""
    if path.suffix == ".json" and path.is_file():
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return file_digest(path).hex()


def is_whole(checkpoint: Path) -> bool:
    """Return whether a checkpoint, which is a zip file, passes its CRC checks. `torch.load` skips them."""
    try:
        with checkpoint.open("rb") as file:
            try:
                return zipfile.ZipFile(file).testzip() is None
            except Exception:  # damage to the headers shows as many kinds of error
                return False
    except OSError as error:
        raise FirthError(f"Cannot read {checkpoint}: {error.strerror}.") from error


def whole_checkpoints(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that exist and are undamaged. Warn of damaged ones, or raise if no others exist."""
    existing = [path for path in dict.fromkeys(paths) if path.exists()]
    whole = [path for path in existing if is_whole(path)]
    damaged = [path for path in existing if path not in whole]
    if damaged and not whole:
        raise FirthError(
            f"{damaged[0]} is damaged, and the run has no other checkpoint to go on from. Restore it from a copy, "
            "or rename it, and firth resume will start the run from its first step."
        )
    for path in damaged:
        log.warning("Warning: %s is damaged, so %s is used.", path, whole[0])
    return whole
