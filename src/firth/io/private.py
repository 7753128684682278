"""Text that has no file of its own, because it was piped in or given to `firth.train`.

Such text never enters the cache. It is written to a private folder, and its tokens are stored beside it, so that
deleting the folder removes every copy. The folder is recognised by its name.
"""

import atexit
import functools
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from firth.io.atomic import atomic_file

# The name of the private folder in an unfinished run, and the prefix of a temporary private folder.
PRIVATE = "firth-private-copy"
_LOCK, _IN_USE = ".lock", ".in-use"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a temporary private folder, after deleting those that killed processes have left."""
    for marker in Path(tempfile.gettempdir()).glob(f"{PRIVATE}-*/{_IN_USE}"):
        with suppress(OSError), FileLock(marker.with_name(_LOCK), timeout=0):  # a live owner holds the lock
            shutil.rmtree(marker.parent)
    with (
        tempfile.TemporaryDirectory(prefix=f"{PRIVATE}-", ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, _LOCK)),
    ):
        Path(folder, _IN_USE).touch()
        yield Path(folder)


def private_folder_of(paths: Iterable[str]) -> Path | None:
    """Return the private folder that holds one of these files, if there is one."""
    return next((folder for path in paths if (folder := Path(path).parent).name.startswith(PRIVATE)), None)


def copy_pipe(source: IO[bytes]) -> str:
    """Copy a stream to a private file that lasts until the process ends, and return its path."""
    path = Path(_folder_of_process(), f"piped-{secrets.token_hex(4)}")
    with atomic_file(path) as file:
        shutil.copyfileobj(source, file)
    return str(path)


@functools.cache
def _folder_of_process() -> Path:
    atexit.register((stack := ExitStack()).close)
    return stack.enter_context(temporary_folder())
