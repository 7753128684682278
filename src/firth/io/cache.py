"""The folder where prepared corpora, downloads and the digests of large files are kept."""

import hashlib
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from firth.core.errors import FirthError
from firth.io.atomic import write_text

_WORTH_REMEMBERING = 1 << 24  # bytes
_SETTLED = 3  # seconds: a clock may be too coarse to show an edit that comes sooner after the last


def cache_folder() -> Path:
    if chosen := os.environ.get("FIRTH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firth"


@contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Held while an entry is written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path):
            yield
    except OSError as error:
        raise FirthError(
            f"Cannot use the cache {path.parent}: {error.strerror}. Set FIRTH_CACHE to another folder."
        ) from error


def short_hash(*identity: object) -> str:
    return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def file_digest(path: Path) -> bytes:
    """Of the content. A large file is read again only once its status has changed, which any edit does."""
    try:
        status = path.stat()
        name = short_hash(
            str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )
        memo = cache_folder() / "digests" / name
        keep = status.st_size >= _WORTH_REMEMBERING and time.time() - status.st_ctime > _SETTLED
        with suppress(OSError, ValueError):
            if keep and len(digest := bytes.fromhex(memo.read_text())) == 32:
                return digest
        with path.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256").digest()
    except OSError as error:
        raise FirthError(f"Cannot read {path}: {error.strerror}.") from error
    if keep:
        with suppress(FirthError):
            write_text(memo, digest.hex())
    return digest
