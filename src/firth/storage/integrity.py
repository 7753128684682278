"""Whether stored files are as they were written. A damaged tensor would otherwise load as other numbers."""

import hashlib
import logging
import zipfile
from collections.abc import Iterable
from pathlib import Path

from firth.core.errors import FirthError
from firth.io.cache import file_digest

log = logging.getLogger(__name__)


def checksum(path: Path) -> str:
    """SHA-256. Git may change the line ends of a JSON file, and they do not count."""
    if path.suffix == ".json" and path.is_file():
        return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
    return file_digest(path).hex()


def is_whole(checkpoint: Path) -> bool:
    """A checkpoint is a zip file, with a CRC for each tensor. `torch.load` does not look at them."""
    try:
        with checkpoint.open("rb") as file:
            try:
                return zipfile.ZipFile(file).testzip() is None
            except Exception:  # damage to the headers shows as many kinds of error
                return False
    except OSError as error:
        raise FirthError(f"Cannot read {checkpoint}: {error.strerror}.") from error


def whole_checkpoints(paths: Iterable[Path]) -> list[Path]:
    """Of those that exist. Some may be damaged, but not all."""
    verdicts = {path: is_whole(path) for path in paths if path.exists()}
    whole, damaged = ([path for path in verdicts if verdicts[path] is wanted] for wanted in (True, False))
    if damaged and not whole:
        raise FirthError(
            f"{damaged[0]} is damaged, and the run has no other checkpoint to go on from. Restore it from a copy, "
            "or rename it, and firth resume will start the run from its first step."
        )
    for path in damaged:
        log.warning("Warning: %s is damaged, so %s is used.", path, whole[0])
    return whole
