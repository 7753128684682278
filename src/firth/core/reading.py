"""The one place where a user's bytes become text."""

import codecs
import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from firth.core.errors import FirthError
from firth.core.unpacking import Part, parts

LONGEST_LINE = 1 << 28  # characters, where a line must be held whole
_BLOCK = 1 << 18
_MARKS = {  # by which a file states its own encoding
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
    "utf-8-sig": (codecs.BOM_UTF8,),
}


@contextmanager
def open_part(path: Path) -> Iterator[Part]:
    """The content of a file, or of an archive that holds one."""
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
    """A part as text, with "\\n" for any line end. Without an `encoding`, only UTF-8 will do."""

    def __init__(self, part: Part, encoding: str | None = None, errors: str = "strict") -> None:
        self.name, head = part.name, part.head
        if head.startswith((b"%PDF-", b"{\\rtf")):
            raise FirthError(f"{part.name} is a formatted document. Save it as plain text.")
        self.remedy = "set data.encoding to its encoding" if encoding else "save it as UTF-8"
        encoding = next((name for name in _MARKS if head.startswith(_MARKS[name])), encoding or "utf-8")
        self.start = head.decode(encoding, "ignore")  # to know its format by
        self.file = io.TextIOWrapper(part.stream, encoding, errors)

    def read(self, by_line: bool = False) -> Iterator[str]:
        """In pieces of no meaning, or in lines with their ends."""
        fault = f"{self.name} is not {self.file.encoding} text"
        try:
            while text := self.file.readline(LONGEST_LINE) if by_line else self.file.read(_BLOCK):
                if "\0" in text:
                    raise FirthError(f"{fault}: it holds NUL. Unless it is a binary file, {self.remedy}.")
                if len(text) == LONGEST_LINE:
                    raise FirthError(f"{self.name} has a line of over {LONGEST_LINE:,} characters.")
                yield text
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                fault += f" at {error.object[max(error.start - 30, 0) : error.end + 10]!r}"
            raise FirthError(f"{fault}. Unless it is damaged or cut short, {self.remedy}.") from error


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    with open_part(path) as part:
        yield Text(part).read(by_line=True)
