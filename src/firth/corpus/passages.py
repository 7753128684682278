"""Cuts text into passages, the pieces of bounded size in which a corpus is split and tokenised.

By default, a line is a document. A long line is cut between words into several passages, which the token store
joins again. Memory use therefore does not grow with the length of a line, and part of a line can be held out.
The functions here read text in blocks, and their results do not depend on where the blocks were cut.
"""

import logging
import multiprocessing
import re
import time
import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import compress, count, islice, repeat
from typing import NamedTuple

from firth.core.errors import FirthError

log = logging.getLogger(__name__)

DOCUMENTS = ("line", "paragraph", "file")
PASSAGE_CHARACTERS = 1024
LONGEST_WORD = 1_000_000  # characters
END = "\0"  # ends a document whose white space is kept; the readers refuse text that contains it
_CHARACTERS_AT_ONCE, _PASSAGES_AT_ONCE, _SECONDS_BETWEEN_LINES = 1 << 23, 64, 10
_PASSAGE_OVERHEAD = 64  # so that a batch of tiny lines stays small too

HAN = "\u3400-\u9fff"
_UNSPACED = f"{HAN}\u3001-\u3096\u30a1-\u30ff\uff01-\uff5e"  # with kana, and their punctuation
_CUTS = [re.compile(cut, re.DOTALL) for cut in (r".*\S(?=\s)", ".*[。，！？]", f".*[{HAN}](?=[{HAN}])")]
# ASCII and Han characters never combine with the character before them, so normalisation can stop at one.
_UP_TO_LAST_STARTER = re.compile(f".*(?=[\0-\x7f{HAN}])", re.DOTALL)
_SPACES = "\xa0\u2007\u202f\u3000"
_LINE_BREAK = re.compile(r"(?<!\s)[^\S\n]*\n\s*")
_ENDINGS = {"line": re.compile(r"(?<!\s)\s*\n"), "paragraph": re.compile(r"(?<!\s)[^\S\n]*\n\s*\n")}
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]{{2}}")


class Passage(NamedTuple):
    """A document, or a part of one.

    Args:
        text: The text.
        starts_document: Whether it begins a new document, rather than continuing the previous passage.
    """

    text: str
    starts_document: bool


_passage = partial(tuple.__new__, Passage)  # faster than the constructor


def batches(passages: Iterable[Passage]) -> Iterator[tuple[list[str], list[bool]]]:
    """Yield the texts of a few megabytes of passages, and which start a document. A long read logs its progress."""
    rest, read, next_line = iter(passages), 0, time.monotonic() + _SECONDS_BETWEEN_LINES
    while True:
        texts, starts, size = list[str](), list[bool](), 0
        while size < _CHARACTERS_AT_ONCE and (few := list(islice(rest, _PASSAGES_AT_ONCE))):
            more, begin = zip(*few, strict=True)
            texts += more
            starts += begin
            size += sum(map(len, more)) + _PASSAGE_OVERHEAD * len(few)
        if not texts:
            return
        yield texts, starts
        read += size - _PASSAGE_OVERHEAD * len(texts)
        if time.monotonic() >= next_line and not multiprocessing.parent_process():
            log.info("%s million characters read", f"{read // 1_000_000:,}")
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES


def normalise(text: str) -> str:
    """Return the text in Unicode's NFC form, with plain spaces."""
    if text.isascii():
        return text
    for space in _SPACES:
        text = text.replace(space, " ")
    return unicodedata.normalize("NFC", text)


def read_passages(
    blocks: Iterable[str], size: int = PASSAGE_CHARACTERS, name: str = "The text", document: str = "line"
) -> Iterator[Passage]:
    """Yield the passages of each non-blank document. Joined, they give the stripped and normalised document."""
    blocks, line = normalised(blocks), _Line(size, name)
    for block in blocks if document == "line" else unwrap(blocks, document):
        texts, done = block.split("\n"), 0
        # Runs of short, complete lines are the usual case, so they are yielded without a Python loop.
        for at in sorted({0, len(texts) - 1, *compress(count(), map(size.__le__, map(len, texts)))}):
            yield from map(_passage, zip(filter(None, map(str.strip, texts[done:at])), repeat(True)))
            line.number, done = line.number + at - done, at + 1
            yield from line.add(texts[at], ends=done < len(texts))
    yield from line.add("", ends=True)


def verbatim_passages(
    blocks: Iterable[str], size: int = PASSAGE_CHARACTERS, name: str = "The text"
) -> Iterator[Passage]:
    """Yield the passages of documents that end with `END`. Joined, they give each document unchanged."""
    document = _Line(size, name, verbatim=True)
    for block in blocks:
        *ended, rest = block.split(END)
        for text in ended:
            yield from document.add(text, ends=True)
        yield from document.add(rest, ends=False)
    yield from document.add("", ends=True)


def mark_ends(blocks: Iterable[str], document: str) -> Iterator[str]:
    """Replace the white space after each line or paragraph with `END`, keeping the next one's indentation."""
    if document == "file":
        yield from blocks
        return
    space = "\n\n"  # white space that the next block may continue
    for block in blocks:
        text = space + block
        body = text.rstrip()
        yield _ENDINGS[document].sub(END, body)
        space = text[len(body) :][-LONGEST_WORD:]


def unwrap(blocks: Iterable[str], document: str) -> Iterator[str]:
    """Put each paragraph, or the whole file, on one line. Chinese and Japanese lines join with no space."""

    def join(found: re.Match[str]) -> str:
        if document == "paragraph" and found[0].count("\n") > 1:
            return "\n"
        around = found.string[found.start() - 1 : found.start()] + found.string[found.end() : found.end() + 1]
        return "" if _IS_UNSPACED.fullmatch(around) else " "

    last, space = "", ""  # the last visible character so far, and the white space after it
    for block in blocks:
        text = last + space + block
        body = text.rstrip()
        yield _LINE_BREAK.sub(join, body)[len(last) :]
        last, space = body[-1:], text[len(body) :]
        space = "\n" * min(space.count("\n"), 2) or space[:LONGEST_WORD]


def normalised(blocks: Iterable[str]) -> Iterator[str]:
    """Apply `normalise` to a text that comes in blocks."""
    pending = ""
    for block in blocks:
        pending += block
        found = _UP_TO_LAST_STARTER.match(pending)
        cut = len(pending) if len(pending) > LONGEST_WORD else found.end() if found else 0
        yield normalise(pending[:cut])
        pending = pending[cut:]
    yield normalise(pending)


class _Line:
    """A buffer for the current line, which scans `size` characters at a time and cuts them after a word."""

    def __init__(self, size: int, name: str, verbatim: bool = False) -> None:
        self.size, self.name, self.verbatim, self.number = size, name, verbatim, 1
        self.word = self.unseen = ""  # the unfinished word, and the text that has not been scanned yet
        self.begun = False

    def add(self, text: str, ends: bool) -> Iterator[Passage]:
        text = self.unseen + text
        seen = len(text) - len(text) % self.size
        for start in range(0, seen, self.size):
            piece = text[start : start + self.size]
            if found := next(filter(None, (cut.match(piece) for cut in _CUTS)), None):
                yield from self._emit(found[0])
                piece = piece[found.end() :]
            self.word += piece
            if len(self.word) > LONGEST_WORD and not self.verbatim:
                self.word = re.sub(r"\s+", " ", self.word)  # it may be mostly white space
            if len(self.word) > LONGEST_WORD:
                place = f"{'document' if self.verbatim else 'line'} {self.number}"
                raise FirthError(
                    f"{self.name}, {place}, runs on for over {LONGEST_WORD:,} characters with no space. "
                    "If that is text, break it up."
                )
        self.unseen = text[seen:]
        if ends:
            yield from self._emit(self.unseen)
            self.unseen, self.begun, self.number = "", False, self.number + 1

    def _emit(self, text: str) -> Iterator[Passage]:
        text, self.word = self.word + text, ""
        if not self.verbatim:
            text = text.rstrip() if self.begun else text.strip()
        if text:
            yield Passage(text, not self.begun)
            self.begun = True
