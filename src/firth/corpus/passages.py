"""Text as passages: the bounded pieces in which a corpus is split and tokenised.

A line is a document. A long line becomes several passages, divided between words, and the token store
joins them again. So memory does not grow with the length of a line, and one line can still be split.
Every function here takes text in blocks, and gives the same result wherever they were cut.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from firth.core.errors import FirthError

DOCUMENTS = ("line", "paragraph", "file")
PASSAGE_CHARACTERS = 1024
LONGEST_WORD = 1_000_000  # characters

HAN = "\u3400-\u9fff"
_UNSPACED = f"{HAN}\u3001-\u3096\u30a1-\u30ff\uff01-\uff5e"  # with kana, and their punctuation
_CUTS = [re.compile(cut, re.DOTALL) for cut in (r".*\S(?=\s)", ".*[。，！？]", f".*[{HAN}](?=[{HAN}])")]
_UP_TO_LAST_STARTER = re.compile(
    f".*(?=[\0-\x7f{HAN}])", re.DOTALL
)  # nothing combines with what is before these
_SPACES = "\xa0\u2007\u202f\u3000"
_LINE_BREAK = re.compile(r"(?<!\s)[^\S\n]*\n\s*")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]{{2}}")


class Passage(NamedTuple):
    text: str
    starts_document: bool


def normalise(text: str) -> str:
    """NFC, with plain spaces, and without the byte-order marks that joining files leaves."""
    if text.isascii():
        return text
    for space in _SPACES:
        text = text.replace(space, " ")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))


def read_passages(
    blocks: Iterable[str], size: int = PASSAGE_CHARACTERS, name: str = "The text", document: str = "line"
) -> Iterator[Passage]:
    """The passages of each document that is not blank. Joined, they give it stripped and normalised."""
    blocks = _normalised(blocks)
    starts_document = True
    for piece, ends_line in _pieces(blocks if document == "line" else unwrap(blocks, document), size, name):
        if piece := piece.strip() if starts_document else piece.rstrip():
            yield Passage(piece, starts_document)
            starts_document = False
        starts_document |= ends_line


def unwrap(blocks: Iterable[str], document: str) -> Iterator[str]:
    """Put each paragraph, or the whole file, on one line. Chinese and Japanese lines join with no space."""

    def join(found: re.Match[str]) -> str:
        if document == "paragraph" and found[0].count("\n") > 1:
            return "\n"
        around = found.string[found.start() - 1 : found.start()] + found.string[found.end() : found.end() + 1]
        return "" if _IS_UNSPACED.fullmatch(around) else " "

    last, space = "", ""  # what the next block may follow: a character, and the white space after it
    for block in blocks:
        text = last + space + block
        body = text.rstrip()
        yield _LINE_BREAK.sub(join, body)[len(last) :]
        last, space = body[-1:], text[len(body) :]
        space = "\n" * min(space.count("\n"), 2) or space[:LONGEST_WORD]


def _normalised(blocks: Iterable[str]) -> Iterator[str]:
    pending = ""
    for block in blocks:
        pending += block
        found = _UP_TO_LAST_STARTER.match(pending)
        cut = len(pending) if len(pending) > LONGEST_WORD else found.end() if found else 0
        yield normalise(pending[:cut])
        pending = pending[cut:]
    yield normalise(pending)


def _pieces(blocks: Iterable[str], size: int, name: str) -> Iterator[tuple[str, bool]]:
    """Pieces that stop at the end of a word or of a line, and which of the two it was."""
    word, rest, line = "", "", 1  # an unfinished word, and the part of a line that has not been looked at
    for block in blocks:
        *whole, rest = (rest + block).split("\n")
        for at, text in enumerate([*whole, rest]):
            start = 0
            while len(text) - start >= size:
                piece, start = text[start : start + size], start + size
                if found := next(filter(None, (cut.match(piece) for cut in _CUTS)), None):
                    yield word + found[0], False
                    word = piece[found.end() :]
                elif (
                    len(word := word + piece) > LONGEST_WORD
                    and len(word := re.sub(r"\s+", " ", word)) > LONGEST_WORD
                ):
                    raise FirthError(
                        f"{name}, line {line}, runs on for over {LONGEST_WORD:,} characters with no space. "
                        "If that is text, break it up."
                    )
            if at == len(whole):
                rest = text[start:]
            else:
                yield word + text[start:], True
                word, line = "", line + 1
    yield word + rest, True
