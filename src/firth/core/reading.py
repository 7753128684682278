"""The one place where a user's file becomes bytes or text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from firth.core.errors import FirthError

_COMPRESSIONS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """The content of a file, unpacked if it is gzip, bzip2 or xz. Failures name the file."""
    try:
        with path.open("rb") as raw:
            start = raw.peek(10)
            unpack = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, start)), None)
            yield unpack(raw) if unpack else raw
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise FirthError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


@contextmanager
def open_text(path: Path, encoding: str = "utf-8", remedy: str = "Save it as UTF-8.") -> Iterator[TextIO]:
    """The text of a file, with any kind of line end. A byte-order mark overrules `encoding`."""
    with open_bytes(path) as file:
        start = file.peek(3)  # type: ignore[attr-defined]
        if start.startswith(codecs.BOM_UTF8):
            encoding = "utf-8-sig"
        elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and "32" not in encoding:
            encoding = "utf-16"
        try:
            with io.TextIOWrapper(file, encoding) as text:
                yield text
        except UnicodeError as error:
            line = _first_bad_line(path, encoding)
            raise FirthError(f"{path}, line {line}, is not {encoding} text. {remedy}") from error


def _first_bad_line(path: Path, encoding: str) -> int:
    """Decoding runs ahead of reading, so the place of a fault takes a second pass to find."""
    line = 1
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, errors="replace") as text:
        try:
            while (piece := text.readline(1 << 16)) and "\N{REPLACEMENT CHARACTER}" not in piece:
                line += piece.endswith("\n")
        except UnicodeError:  # UTF-16 with no byte-order mark fails whatever the error handler
            return 1
    return line
