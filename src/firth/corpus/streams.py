"""Sequences of tokenised documents, which are read in place, however large they are.

Shapes: N documents, or N tokens.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

END = -1  # stands for the end of a document, whose id a model's vocabulary decides


class Documents(Protocol):
    """Documents as a Transformer reads them, each with its end as a last token."""

    @property
    def documents(self) -> int:
        """The number of documents."""

    def __len__(self) -> int:
        """Return the number of stored tokens."""

    def starts(self, document_N: np.ndarray) -> np.ndarray:
        """Return the position at which each document starts. The one after the last gives the whole length."""

    def take(self, document_N: np.ndarray, within_N: np.ndarray) -> np.ndarray:
        """Return the token at a position within each document, as int64."""


@dataclass(frozen=True)
class Stream:
    """Documents in one array. Document d is `ids[offsets[d] : offsets[d + 1]]`, and is never empty."""

    ids: np.ndarray
    offsets: np.ndarray

    @property
    def documents(self) -> int:
        return len(self.offsets) - 1

    def __len__(self) -> int:
        return int(self.offsets[-1] - self.offsets[0])

    def starts(self, document_N: np.ndarray) -> np.ndarray:
        return self.offsets[document_N] - self.offsets[0] + document_N

    def take(self, document_N: np.ndarray, within_N: np.ndarray) -> np.ndarray:
        at_N = self.offsets[document_N] + within_N
        return np.where(
            at_N == self.offsets[document_N + 1], END, self.ids.take(at_N, mode="clip").astype(np.int64)
        )


class Chain:
    """Several sequences of documents, one after another."""

    def __init__(self, parts: Sequence[Documents]) -> None:
        self.parts = [part for part in parts if part.documents]
        self.first_document = np.cumsum([0, *(part.documents for part in self.parts)])
        self.first_position = np.cumsum([0, *map(length_with_ends, self.parts)])
        self.documents, self.tokens = int(self.first_document[-1]), sum(map(len, self.parts))

    def __len__(self) -> int:
        return self.tokens

    def starts(self, document_N: np.ndarray) -> np.ndarray:
        start_N = np.full(len(document_N), self.first_position[-1])
        for number, at in groups(np.searchsorted(self.first_document, document_N, "right") - 1):
            if number < len(self.parts):
                own = self.parts[number].starts(document_N[at] - self.first_document[number])
                start_N[at] = self.first_position[number] + own
        return start_N

    def take(self, document_N: np.ndarray, within_N: np.ndarray) -> np.ndarray:
        ids_N = np.empty(len(document_N), np.int64)
        for number, at in groups(np.searchsorted(self.first_document, document_N, "right") - 1):
            ids_N[at] = self.parts[number].take(document_N[at] - self.first_document[number], within_N[at])
        return ids_N


def length_with_ends(stream: Documents) -> int:
    return int(stream.starts(np.array([stream.documents]))[0])


def groups(key_N: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct key, with the places at which it occurs."""
    order_N = np.argsort(key_N, kind="stable")
    for at in np.split(order_N, np.flatnonzero(np.diff(key_N[order_N])) + 1) if len(key_N) else ():
        yield int(key_N[at[0]]), at
