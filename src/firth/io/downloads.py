"""Downloads of remote files into the cache, through fsspec."""

import glob
import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from firth.core.errors import FirthError, in_one_line
from firth.io.atomic import atomic_file, remove_leftovers
from firth.io.cache import cache_folder, cache_lock, short_hash
from firth.io.unpacking import is_hidden

log = logging.getLogger(__name__)

SILENCE = 60  # the seconds to wait for a web server that sends nothing
_VERSION_MARKS = ("size", "ETag", "etag", "Last-Modified", "LastModified", "mtime", "updated", "Content-MD5")


def download(url: str, md5: str | None = None, skip: Callable[[str], object] = str) -> list[Path]:
    """Return cached copies of a remote file, folder or glob. `skip` is called with each hidden file.

    A file is fetched again only if the server has another version of it.
    """
    import aiohttp
    import fsspec

    cached = sorted(_folder(url).glob(f"*/{glob.escape(_name(url))}"), key=lambda path: path.stat().st_mtime)
    if md5 and cached:
        return cached[-1:]
    options: dict[str, Any] = {}
    if web := url.startswith(("http://", "https://")):
        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE)
        client = {"trust_env": True, "timeout": timeout}
        options = {"client_kwargs": client, "headers": {"Accept-Encoding": "identity"}, "block_size": 0}
    try:
        with _fetching(url):
            system, path = fsspec.url_to_fs(url, skip_instance_cache=True, **options)
            found = {path: system.info(path)} if web else _list(system, path, skip)
    except FirthError:
        if not cached:
            raise
        log.warning("Warning: %s cannot be reached, so the copy from before is used.", url)
        return cached[-1:]
    root = url.rstrip("/").removesuffix(path.strip("/"))  # the protocol, and any host
    return [_copy(system, f, url if f == path else root + f.lstrip("/"), found[f], md5) for f in found]


def _list(system: Any, path: str, skip: Callable[[str], object]) -> dict[str, Any]:
    """Return the details of each remote file that is not hidden, sorted as a local folder would be."""
    roots = [path] if system.exists(path) else system.glob(path)
    found = {file: info for root in roots for file, info in system.find(root, detail=True).items()}
    steps = {file: set(file.split("/")) - set(path.split("/")) for file in found if not file.endswith("/")}
    if not (files := [file for file in steps if not any(map(is_hidden, steps[file]))]):
        raise FileNotFoundError("there is no such file")
    for file in sorted(steps.keys() - files):
        skip(file)
    return {file: found[file] for file in sorted(files, key=lambda file: file.split("/"))}


def _copy(system: Any, path: str, url: str, info: dict[str, Any], md5: str | None) -> Path:
    version = [str(({"mtime": info.get("created")} | info).get(mark)) for mark in _VERSION_MARKS]
    with cache_lock(_folder(url) / ".lock"):
        if (copy := _folder(url) / short_hash(version) / _name(url)).exists():
            return copy
        log.info("Downloading %s (once: it is cached)", url)
        remove_leftovers(copy.parent)
        with atomic_file(copy) as file, _fetching(url), system.open(path, "rb") as source:
            digest = hashlib.md5(usedforsecurity=False)
            while block := source.read(1 << 20):
                file.write(block)
                digest.update(block)
            if (size := info.get("size")) and file.tell() != size:
                raise OSError(f"{file.tell():,} of its {size:,} bytes came")
            if md5 and digest.hexdigest() != md5:
                raise OSError(f"its MD5 is {digest.hexdigest()}, and not {md5}")
    return copy


@contextmanager
def _fetching(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each file system raises its own exception types
        cause = in_one_line(error.__cause__ or error) or type(error).__name__
        raise FirthError(f"Cannot download {name}: {cause}. Check the address, and run again.") from error


def _folder(url: str) -> Path:
    return cache_folder() / "downloads" / short_hash(url)


def _name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name.lstrip(".")[-100:] or "download"
