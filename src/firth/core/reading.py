"""The one place where a user's bytes become text."""

import codecs
import io
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from firth.core.errors import FirthError
from firth.core.unpacking import Part, parts

log = logging.getLogger(__name__)

LONGEST_LINE = 1 << 28  # characters, where a line must be held whole
_BLOCK = 1 << 18
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DOCUMENTS = (b"%PDF-", b"{\\rtf")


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


def text_blocks(
    part: Part, encoding: str = "utf-8", setting: str | None = None, errors: str = "strict"
) -> Iterator[str]:
    """The text, in pieces of no meaning, with "\\n" for any line end. A byte-order mark overrules `encoding`.

    `setting` is the one by which the user can name another encoding, if there is any.
    """
    head, line = part.head, 1
    if head.startswith(_DOCUMENTS):
        raise FirthError(f"{part.name} is a formatted document. Save it as plain text, or remove it.")
    encoding = next((name for mark, name in _MARKS.items() if head.startswith(mark)), encoding)
    if not codecs.lookup(encoding).name.startswith("utf") and _likely_encoding(head) == "utf-8":
        log.warning("Warning: %s looks like UTF-8, and is being read as %s.", part.name, encoding)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    data = sample = b"."
    while data:
        data = part.stream.read(_BLOCK)
        sample = data or sample  # the file may end inside a character
        try:
            text = decoder.decode(data, final=not data)
            fault = text.find("\0")
        except UnicodeError as error:
            data = getattr(error, "object", data)
            text = (
                data[: getattr(error, "start", 0)].decode(encoding, "ignore") if "-16" not in encoding else ""
            )
            text = re.sub("\r\n?", "\n", text)
            fault = len(text)
        if fault >= 0:
            line += text.count("\n", 0, fault)
            raise FirthError(
                f"{part.name}, line {line}, is not {encoding} text. {_remedy(sample, encoding, setting)}"
            )
        line += text.count("\n")
        yield text


def lines_of(blocks: Iterable[str], name: str) -> Iterator[str]:
    """Each with its line end, but perhaps the last."""
    pending: list[str] = []
    size = 0
    for block in blocks:
        *whole, rest = block.split("\n")
        if whole:
            whole[0], pending, size = "".join(pending) + whole[0], [], 0
            yield from (line + "\n" for line in whole)
        pending.append(rest)
        if (size := size + len(rest)) > LONGEST_LINE:
            raise FirthError(
                f"{name} has a line of over {LONGEST_LINE:,} characters. Put each row on its own line."
            )
    if size:
        yield "".join(pending)


@contextmanager
def open_lines(path: Path) -> Iterator[Iterator[str]]:
    with open_part(path) as part:
        yield lines_of(text_blocks(part), part.name)


def _remedy(data: bytes, tried: str, setting: str | None) -> str:
    likely = _likely_encoding(data)
    if likely is None:
        return "It holds NUL bytes, so it is a binary file. Remove it, or give the text that it holds."
    if codecs.lookup(likely).name == codecs.lookup(tried.removesuffix("-sig")).name or likely == "ascii":
        return "It is damaged or cut short there. Mend that line."
    if setting:
        return f"It looks like {likely}. If so, set {setting}={likely}, or else the encoding that it has."
    return f"It looks like {likely}. Save it as UTF-8."


def _likely_encoding(data: bytes) -> str | None:
    """A guess for a message. Firth never acts on one."""
    if b"\0" in data:
        even, odd = data[::2].count(0), data[1::2].count(0)
        wide = max(even, odd) > 20 * min(even, odd) and max(even, odd) > max(len(data) / 50, 2)
        return ("utf-16-be" if even > odd else "utf-16-le") if wide else None
    if data.isascii():
        return "ascii"
    text = data.decode("utf-8", "replace")
    if sum(character > "\x7f" for character in text) > 4 * text[:-1].count("\ufffd") + (text[-1] == "\ufffd"):
        return "utf-8"
    # In GBK the high bytes come in pairs. In the encodings of Western Europe they mostly stand alone.
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", data)]
    return "gbk" if sum(run for run in runs if run > 1) > 0.8 * sum(runs) else "cp1252"
