"""Text that has no file of its own, because it was piped in or given to `firth.train`.

Such text never enters the cache. It is written to a private folder, and its tokens are stored beside it, so that
deleting the folder removes every copy. The folder is recognised by its name.
"""

import functools
import secrets
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from firth.core.atomic import atomic_file

PRIVATE = "firth-input"
"""The name of the folder inside a run that has not finished. The name of a temporary folder starts with it."""


def temporary_folder() -> tempfile.TemporaryDirectory[str]:
    """Create a private folder, which is deleted when its context ends."""
    return tempfile.TemporaryDirectory(prefix=f"{PRIVATE}-")


def private_folder_of(paths: Iterable[str]) -> Path | None:
    """Return the private folder that holds one of these files, if there is one."""
    return next((folder for path in paths if (folder := Path(path).parent).name.startswith(PRIVATE)), None)


def copy_pipe(source: IO[bytes]) -> str:
    """Copy a stream to a private file that lasts until the process ends, and return its path."""
    path = Path(_folder_of_process().name, f"piped-{secrets.token_hex(4)}")
    with atomic_file(path) as file:
        shutil.copyfileobj(source, file)
    return str(path)


_folder_of_process = functools.cache(temporary_folder)
