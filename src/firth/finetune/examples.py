"""An example of any task, and the cells of a table that it is made from."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from firth.corpus.passages import normalise
from firth.corpus.sources import one_line
from firth.io.tables import Empty, Row

Cell = str | list[str] | None


class Answer(NamedTuple):
    start: int  # in characters of the context, or -1 for a reference that is not in it
    text: str


class Example(NamedTuple):
    """
    task        texts                     label
    classes     one text or two           a string
    multilabel  likewise                  a tuple of them
    regression  likewise                  a number
    tags        the words of a sentence   a tuple, with a tag for each word
    answers     a question, its context   a tuple of Answers, which is empty if there is none
    """

    texts: tuple[str, ...]
    label: Any


class Table(Protocol):
    name: str
    format: str
    found: list[str | None]

    def rows(self, empty: Empty = "skip", quoting: bool | None = True) -> Iterator[Row]: ...


def text_of(cell: Cell, keep_whitespace: bool) -> str:
    """Return the normalised text of a cell. Unless it is to `keep_whitespace`, line breaks become spaces."""
    text = " ".join(cell) if isinstance(cell, list) else cell or ""
    return normalise(text if keep_whitespace else one_line(text)).strip()
