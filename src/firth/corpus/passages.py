"""Text as passages: the bounded pieces in which a corpus is split and tokenised.

A line is a document. A long line becomes several passages, divided between words, and the token store
joins them again. So memory does not grow with the length of a line, and one line can still be split.
"""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple, TextIO

PASSAGE_CHARACTERS = 1024
_UP_TO_LAST_WHOLE_WORD = re.compile(r".*\S(?=\s)", re.DOTALL)
_UP_TO_LAST_CLAUSE = re.compile(".*[。，！？]", re.DOTALL)  # for scripts without spaces


class Passage(NamedTuple):
    text: str
    starts_document: bool


def read_passages(text: TextIO, size: int = PASSAGE_CHARACTERS) -> Iterator[Passage]:
    """The passages of each line that is not blank. Joined, they give the stripped line in NFC."""
    starts_document = True
    for piece, ends_line in _pieces(text, size):
        if piece := piece.strip() if starts_document else piece.rstrip():
            yield Passage(unicodedata.normalize("NFC", piece), starts_document)
            starts_document = False
        starts_document |= ends_line


def _pieces(text: TextIO, size: int) -> Iterator[tuple[str, bool]]:
    """Pieces that stop at the end of a word or of a line, and which of the two it was."""
    pending: list[str] = []
    while piece := text.readline(size):
        if piece[-1] == "\n":
            yield "".join(pending) + piece, True
            pending = []
        elif words := _UP_TO_LAST_WHOLE_WORD.match(piece) or _UP_TO_LAST_CLAUSE.match(piece):
            yield "".join(pending) + words.group(), False
            pending = [piece[words.end() :]]
        else:
            pending.append(piece)
    yield "".join(pending), True
