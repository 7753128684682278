"""A batch of text, and the task that an objective makes of it. Both hold NumPy arrays on the host.

Shapes: B rows of T tokens.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np

from firth.transformer.backbones.base import PADDING


@dataclass
class _Rows:
    def __getitem__(self, index: Any) -> Self:
        """Return the same part of every array."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: array[index] for name, array in arrays.items() if array is not None})

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Return the rows of all the parts."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*(None if arrays[0] is None else np.concatenate(arrays) for arrays in columns))


@dataclass
class Text(_Rows):
    """A batch of rows of tokens."""

    ids_BT: np.ndarray
    previous_BT: np.ndarray  # the token before each, in the order of the row
    starts_word_BT: np.ndarray
    eligible_BT: np.ndarray  # may be a target: it is neither a separator nor padding
    present_BT: np.ndarray  # is not padding
    segment_BT: np.ndarray | None = None
    backwards_BT: np.ndarray | None = None
    starts_document_BT: np.ndarray | None = None  # if it is given, attention stays within a document

    @classmethod
    def of(cls, ids_BT: np.ndarray, present_BT: np.ndarray | None = None) -> Self:
        """Return a batch in which every token that is present counts as a word."""
        present_BT = np.ones(ids_BT.shape, bool) if present_BT is None else present_BT
        return cls(ids_BT, np.roll(ids_BT, 1, 1), present_BT, present_BT, present_BT)

    def unmasked(self) -> Self:
        """Return the text with no document mask, which would tell a model that looks ahead where documents end."""
        return replace(self, starts_document_BT=None)


@dataclass
class Task(_Rows):
    """What the backbone is fed, and which of the text's tokens it predicts."""

    input_BT: np.ndarray
    order_BT: np.ndarray  # each token's place in the factorisation order, which decides what it attends to
    target_BT: np.ndarray  # true where the text's own token is predicted
    weight_BT: np.ndarray | None = None  # each target's weight in the mean loss, by default 1

    def weights(self) -> np.ndarray:
        """Return the weight of each token in the mean loss, which is 0 unless it is a target."""
        return self.target_BT * (1.0 if self.weight_BT is None else self.weight_BT)


class Columns(NamedTuple):
    """A backbone's `Tokens`, while they are still on the host."""

    ids_BT: np.ndarray
    order_BT: np.ndarray
    segment_BT: np.ndarray | None = None
    backwards_B: np.ndarray | None = None
    position_BT: np.ndarray | None = None
    until_BT: np.ndarray | None = None

    @classmethod
    def of(cls, text: Text, input_BT: np.ndarray, order_BT: np.ndarray) -> Self:
        """Return the columns of a text, with its padding hidden."""
        backwards_B = None if text.backwards_BT is None else text.backwards_BT[:, 0]
        return cls(input_BT, np.where(text.present_BT, order_BT, PADDING), text.segment_BT, backwards_B)
