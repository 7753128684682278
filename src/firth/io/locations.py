"""Resolves a file, a folder, a glob, a URL, a pipe, or a list of them, to local files."""

import glob
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

from firth.core.errors import FirthError
from firth.io.cache import file_digests
from firth.io.downloads import download
from firth.io.formats import read_json
from firth.io.private import copy_pipe
from firth.io.unpacking import Part, is_hidden, parts

log = logging.getLogger(__name__)

Paths = str | Path | Sequence[str | Path]
_URL = re.compile(r"[a-zA-Z][a-zA-Z0-9+.-]+://")
SPLITS_FILE = "dataset_dict.json"  # beside the folders of a saved data set's splits
_ADVICE = "Give a file, a folder, a glob or a URL."


class Location:
    """The files that a path setting names. Local paths are checked at once, and URLs are fetched on first use."""

    def __init__(self, setting: str, paths: Paths, md5: str | None = None) -> None:
        names = paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]
        if not names or not all(isinstance(name, str | int | os.PathLike) and name != "" for name in names):
            raise FirthError(f"{setting} is empty, or is not a path. {_ADVICE}")
        self.setting, self.md5, self.name = setting, md5, ", ".join(map(str, names))
        self._skipped, self._reported_skipped = dict[str, None](), False
        self.paths = [name if _URL.match(name) else _absolute(name) for name in map(keep_if_piped, names)]
        self._found = {path: self._find(Path(path)) for path in self.paths if not _URL.match(path)}

    @cached_property
    def files(self) -> list[Path]:
        fetch = partial(download, md5=self.md5, skip=self._skipped.setdefault)
        return [file for path in self.paths for file in self._found.get(path) or fetch(path)]

    def parts(self, files: Sequence[Path] | None = None) -> Iterator[Part]:
        """Yield the content of all the files, or of some of them."""
        for file in self.files if files is None else files:
            yield from parts(file, self._skipped.setdefault)
        if (skipped := list(self._skipped)) and not self._reported_skipped:
            more = f" and {len(skipped) - 5:,} more" if len(skipped) > 5 else ""
            log.info("Skipped hidden files and links: %s%s", ", ".join(map(repr, skipped[:5])), more)
            self._reported_skipped = True

    def digests(self) -> bytes:
        return file_digests(self.files)

    def _find(self, path: Path) -> list[Path]:
        matches = [path] if os.path.lexists(path) else _matches(path)
        if not matches:
            raise FirthError(f"{self.setting}: {path} does not exist. {_ADVICE}")
        try:
            files = list(dict.fromkeys(file for match in matches for file in self._walk(match, ())))
        except OSError as error:
            raise FirthError(f"Cannot read {error.filename}: {error.strerror}.") from error
        if not files:
            raise FirthError(f"{self.setting}: {path} is empty, or has only hidden files.")
        return files

    def _walk(self, path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if path.is_file():
            yield path
        elif not path.is_dir():
            raise FirthError(f"{self.setting}: {path} is a broken link, a pipe or a device. Leave it out.")
        elif (real := path.resolve()) in above:  # a link to an enclosing folder
            self._skipped.setdefault(str(path))
        elif (tables := _saved_data_set(path)) is not None:
            yield from tables
        else:
            for child in sorted(path.iterdir()):
                if is_hidden(child.name):
                    self._skipped.setdefault(str(child))
                elif child.name != SPLITS_FILE:
                    yield from self._walk(child, (*above, real))


def keep_if_piped(name: object) -> str:
    """Return the path. Standard input ("-") or a pipe can be read only once, so return a copy's path instead."""
    name = str(name)
    if name == "-":
        if sys.stdin.isatty():
            raise FirthError('The path "-" is standard input, and nothing is piped into it.')
        return copy_pipe(sys.stdin.buffer)
    if not _URL.match(name) and os.path.exists(name) and Path(name).is_fifo():  # noqa: PTH110 (never raises)
        with Path(name).open("rb") as pipe:
            return copy_pipe(pipe)
    return name


def _saved_data_set(folder: Path) -> list[Path] | None:
    """Return the Arrow files of a folder that `datasets` wrote with `save_to_disk`, or None for any other."""
    if not ((folder / "state.json").is_file() and any(folder.glob("*.arrow"))):
        return None
    try:
        files = read_json(folder / "state.json")["_data_files"]
        return [folder / Path(file["filename"]).name for file in files]
    except (KeyError, TypeError) as error:
        raise FirthError(f"{folder / 'state.json'} lists no data files. Save the data set again.") from error


def _absolute(name: str) -> str:
    return str(Path(os.path.expanduser(name)).absolute())  # noqa: PTH111 (never raises)


def _matches(pattern: Path) -> list[Path]:
    """Expand a glob. Leading folders that exist are taken literally, so their names may contain brackets."""
    root = next(parent for parent in pattern.parents if os.path.lexists(parent))
    found = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(root / name for name in found if not any(map(is_hidden, Path(name).parts)))
