"""Decodes a user's files into text. Every reader goes through this module."""

import io
import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property, partial
from pathlib import Path

from firth.core.errors import FirthError
from firth.io.unpacking import Part, parts

LONGEST_LINE = 1 << 28  # the most characters in a line, for readers that hold whole lines in memory
_BLOCK = 1 << 18


@contextmanager
def open_part(path: Path) -> Iterator[Part]:
    """Open a file, which may be compressed, or the only member of an archive."""
    with closing(parts(path)) as found:  # type: ignore[type-var]
        if (part := next(found, None)) is None:
            raise FirthError(f"{path} is an archive with no file in it.")
        yield part
        if other := next(found, None):
            raise FirthError(f"{path} holds several files, such as {other.name}. Unpack it, and choose one.")


def check_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise FirthError(f"data.encoding={encoding} is not a known text encoding.") from error
    return encoding


class Text:
    """The decoded text of a `Part`, with universal newlines. A byte-order mark overrides `encoding`."""

    def __init__(self, part: Part, encoding: str | None = None, errors: str = "strict") -> None:
        self.name = part.name
        if part.head.startswith((b"%PDF-", b"{\\rtf")):
            raise FirthError(f"{part.name} is a formatted document. Save it as plain text.")
        self.remedy = "set data.encoding to its encoding" if encoding else "save it as UTF-8"
        if (marked := json.detect_encoding(part.head)) in ("utf-8-sig", "utf-16", "utf-32"):
            encoding = marked
        self.file = io.TextIOWrapper(part.stream, encoding or "utf-8", errors)

    @cached_property
    def start(self) -> str:
        """The first chunk of the text, from which its format is detected."""
        return self._take(self.file.read, _BLOCK)

    def read(self, by_line: bool = False) -> Iterator[str]:
        """Yield the text in fixed-size chunks, or in lines with their ends."""
        if by_line:
            take = partial(self._take, self.file.readline, LONGEST_LINE)
            yield from io.StringIO(self.start + take(), newline="\n")
        else:
            take = partial(self._take, self.file.read, _BLOCK)
            yield from filter(None, [self.start])
        yield from iter(take, "")

    def _take(self, read: Callable[[int], str], size: int) -> str:
        fault = f"{self.name} is not {self.file.encoding} text"
        try:
            text = read(size)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                fault += f" at {error.object[max(error.start - 30, 0) : error.end + 10]!r}"
            raise FirthError(f"{fault}. Unless it is damaged or cut short, {self.remedy}.") from error
        if "\0" in text:
            raise FirthError(f"{fault}: it holds NUL. Unless it is a binary file, {self.remedy}.")
        if len(text) == LONGEST_LINE:
            raise FirthError(f"{self.name} has a line of over {LONGEST_LINE:,} characters.")
        # Concatenated files have byte-order marks in the middle too. A chunk of only marks is not the end.
        cleaned = text.replace("\ufeff", "")
        return self._take(read, size) if text and not cleaned else cleaned


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    with open_part(path) as part:
        yield Text(part).read(by_line=True)
