"""Document masks, which keep attention within a document.

They need nothing new from a backbone. Each document comes after the one before it in the factorisation order, so
it is hidden from that one. Its tokens are hidden again (`until_BT`) from the place at which the next one begins.

Shapes: B rows of T tokens, laid out in C columns; M tokens of memory.
"""

from typing import NamedTuple, Self

import numpy as np

from firth.transformer.backbones.base import NEVER
from firth.transformer.text import Columns, Task, Text


class Documents(NamedTuple):
    """The document of each token in a batch. Document 0 is the one that the memory belongs to."""

    number_BT: np.ndarray
    places: int  # in the order, for each document

    @classmethod
    def of(cls, text: Text, task: Task) -> Self | None:
        """Return the documents of a text, or None if it has no document mask."""
        if text.starts_document_BT is None:
            return None
        return cls(text.starts_document_BT.cumsum(1), 2 * (int(task.order_BT.max()) + 1))

    @property
    def first_place_BT(self) -> np.ndarray:
        return self.number_BT * self.places

    def hide(self, columns: Columns) -> Columns:
        """Return the columns, each hidden from the documents after its own."""
        end_BC = self.first_place_BT + self.places
        if columns.position_BT is not None:
            end_BC = np.take_along_axis(end_BC, columns.position_BT, 1)
        return columns._replace(
            until_BT=np.minimum(end_BC, NEVER if columns.until_BT is None else columns.until_BT)
        )

    def remembered(self, reuse_len: int, length: int) -> np.ndarray:
        """Return which of the `length` tokens up to `reuse_len` belong to the last document, with the shape BM."""
        number_BM = np.pad(self.number_BT[:, :reuse_len], [(0, 0), (length, 0)])[:, -length:]
        return number_BM == number_BM[:, -1:]
