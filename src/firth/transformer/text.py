"""A batch of text, and the task that an objective makes of it. Both are NumPy arrays on the host.

Shapes: B rows of T tokens.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class _Rows:
    def __getitem__(self, index: Any) -> Self:
        """The same part of every array."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: array[index] for name, array in arrays.items() if array is not None})


@dataclass(frozen=True)
class Text(_Rows):
    ids_BT: np.ndarray
    previous_BT: np.ndarray  # the token before each, in the order of the row
    starts_word_BT: np.ndarray
    eligible_BT: np.ndarray  # may be a target: it is neither a separator nor padding
    present_BT: np.ndarray  # is not padding
    segment_BT: np.ndarray | None = None
    backwards_BT: np.ndarray | None = None


@dataclass(frozen=True)
class Task(_Rows):
    """Given `input_BT` under the mask of `rank_BT`, predict the text's own token wherever `target_BT` is set."""

    input_BT: np.ndarray
    rank_BT: np.ndarray
    target_BT: np.ndarray
