"""The folder where prepared corpora, downloads and the digests of large files are kept."""

import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from firth.core.errors import FirthError
from firth.io.atomic import write_text

_WORTH_REMEMBERING, _COST_OF_A_FILE = 1 << 20, 1 << 12  # bytes: the digest of less is not cached
_SETTLED = 3  # seconds: the timestamp of a newer file may be too coarse to reveal another edit


def cache_folder() -> Path:
    if chosen := os.environ.get("FIRTH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "firth"


@contextmanager
def cache_lock(path: Path) -> Iterator[None]:
    """Hold the lock file `path` while a cache entry is written."""
    from filelock import FileLock  # slow to import, and a loaded model does not need it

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
    """Return the SHA-256 of a file."""
    return file_digests([path])


def file_digests(paths: Sequence[Path]) -> bytes:
    """Return the SHA-256 of each file, joined. A large file or set of files is hashed only when it has changed."""

    def digest(path: Path) -> bytes:
        with path.open("rb") as content:
            return hashlib.file_digest(content, "sha256").digest()

    def each() -> bytes:
        with ThreadPoolExecutor() as pool:
            return b"".join(pool.map(lambda path: remembered([path], None, partial(digest, path)), paths))

    return remembered(paths, "each", each) if len(paths) > 1 else each()


def remembered(paths: Sequence[Path], settings: object, compute: Callable[[], bytes]) -> bytes:
    """Return a digest of some files, which is cached for these `settings` until a file's status changes."""
    try:
        statuses = [path.stat() for path in paths]
        size = sum(status.st_size + _COST_OF_A_FILE for status in statuses)
        if size < _WORTH_REMEMBERING or time.time() - max(status.st_ctime for status in statuses) <= _SETTLED:
            return compute()
        versions = [(own.st_ino, own.st_size, own.st_mtime_ns, own.st_ctime_ns) for own in statuses]
        memo = cache_folder() / "digests" / short_hash(list(map(str, paths)), versions, settings)
        with suppress(OSError, ValueError):
            digest, check = memo.read_text().split()
            if check == short_hash(digest):
                return bytes.fromhex(digest)
        digest = compute().hex()
    except OSError as error:
        raise FirthError(f"Cannot read {error.filename or paths[0]}: {error.strerror}.") from error
    with suppress(FirthError):
        write_text(memo, f"{digest} {short_hash(digest)}")
    return bytes.fromhex(digest)
