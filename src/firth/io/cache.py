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

_WORTH_REMEMBERING = 1 << 24  # bytes: the digest of a smaller file is not cached
_SETTLED = 3  # seconds: the timestamp of a newer file may be too coarse to reveal another edit


def cache_folder() -> Path:
    if chosen := os.environ.get("FIRTH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firth"


@contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Hold the lock file `path` while a cache entry is written."""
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
    """Return the SHA-256 of a file. The digest of a large file is cached until the file's status changes."""
    try:
        status = path.stat()
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        memo = cache_folder() / "digests" / short_hash(str(path.resolve()), *version)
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
