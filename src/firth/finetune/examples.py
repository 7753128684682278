"""The `Example` that all tasks share, and the tables that examples are read from."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

from firth.corpus.passages import normalise
from firth.corpus.sources import one_line
from firth.io.tables import Empty, Row

T = TypeVar("T")
Cell = str | list[str] | None


class Answer(NamedTuple):
    start: int  # the offset in the context, in characters, or -1 if the answer is not in the context
    text: str


class Example(NamedTuple):
    """One labelled example.

    Args:
        texts: One text or a pair, the words of a sentence to tag, or a question and its context.
        label: A string for classes, a number for regression, and otherwise a tuple: of labels, of one tag for
            each word, or of `Answer`s. A question with no answer has an empty tuple.
    """

    texts: tuple[str, ...]
    label: Any


class Table(Protocol):
    name: str
    format: str
    found: list[str | None]

    def rows(self, empty: Empty = "skip", quoting: bool | None = True) -> Iterator[Row]: ...


def text_of(cell: Cell, keep_whitespace: bool) -> str:
    """Return the normalised text of a cell. Line breaks become spaces unless `keep_whitespace` is true."""
    text = " ".join(cell) if isinstance(cell, list) else cell or ""
    return normalise(text if keep_whitespace else one_line(text)).strip()


def batched(items: list[T], size: int) -> list[list[T]]:
    """Split a list into batches of `size` items. The last batch may be smaller."""
    return [items[start : start + size] for start in range(0, len(items), size)]
