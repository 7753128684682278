"""The `Example` that all tasks share, and how some are held out. That depends on the texts, not on the seed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from firth.corpus.passages import normalise
from firth.corpus.sources import one_line
from firth.io.cache import short_hash
from firth.io.tables import Empty, Row

Cell = str | list[str] | None
KeptAndHeld = tuple[list["Example"], list["Example"]]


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


def hold_out_by_label(rows: list[Example], fraction: float, split: str) -> KeptAndHeld:
    """Hold out the same share of each label. Each label keeps a training example, and duplicates stay together."""
    room = {label: min(round(n * fraction), n - 1) for label, n in Counter(row.label for row in rows).items()}
    held = set()
    for row, copies in sorted(Counter(rows).items(), key=lambda item: short_hash(split, item[0].texts)):
        if room[row.label] >= copies:
            room[row.label] -= copies
            held.add(row)
    return [row for row in rows if row not in held], [row for row in rows if row in held]


def hold_out_groups(
    rows: list[Example],
    groups: Sequence[Hashable],
    fraction: float,
    split: str,
    label_counts: Callable[[Sequence[Example]], Counter[str]],
) -> KeptAndHeld:
    """Hold out whole groups of rows. Each label keeps a training example."""
    members = defaultdict(list)
    for row, group in zip(rows, groups, strict=True):
        members[group].append(row)
    room, left, held = min(round(len(rows) * fraction), len(rows) - 1), label_counts(rows), set()
    for group in sorted(members, key=lambda group: short_hash(split, group)):
        counts = label_counts(members[group])
        if len(members[group]) <= room and all(left[label] > count for label, count in counts.items()):
            room -= len(members[group])
            left.subtract(counts)
            held.add(group)
    sides = [(row, group in held) for row, group in zip(rows, groups, strict=True)]
    return [row for row, out in sides if not out], [row for row, out in sides if out]
