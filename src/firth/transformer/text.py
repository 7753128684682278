"""A batch of text, and the task that an objective makes of it. Both are NumPy arrays on the host.

Shapes: B rows of T tokens.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import numpy as np


@dataclass
class _Rows:
    def __getitem__(self, index: Any) -> Self:
        """The same part of every array."""
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: array[index] for name, array in arrays.items() if array is not None})


@dataclass
class Text(_Rows):
    ids_BT: np.ndarray
    previous_BT: np.ndarray  # the token before each, in the order of the row
    starts_word_BT: np.ndarray
    eligible_BT: np.ndarray  # may be a target: it is neither a separator nor padding
    present_BT: np.ndarray  # is not padding
    segment_BT: np.ndarray | None = None
    backwards_BT: np.ndarray | None = None


@dataclass(init=False)
class Task(_Rows):
    """Feed `input_BT`, and predict the text's own token wherever `target_BT` is set.

    `order_BT` is each token's place in the factorisation order, which decides what it attends to.
    `rank_BT` is another name for it.
    """

    input_BT: np.ndarray
    order_BT: np.ndarray
    target_BT: np.ndarray

    def __init__(
        self, input_BT: np.ndarray, order_BT: Any = None, target_BT: Any = None, *, rank_BT: Any = None
    ) -> None:
        self.input_BT, self.target_BT = input_BT, target_BT
        self.order_BT = order_BT if rank_BT is None else rank_BT
        if self.order_BT is None or target_BT is None:
            raise TypeError("A Task needs input_BT, order_BT and target_BT.")

    @property
    def rank_BT(self) -> np.ndarray:
        return self.order_BT


class Columns(NamedTuple):
    """A backbone's `Tokens`, while they are still on the host."""

    ids_BT: np.ndarray
    order_BT: np.ndarray
    segment_BT: np.ndarray | None = None
    backwards_B: np.ndarray | None = None
    position_BT: np.ndarray | None = None
    until_BT: np.ndarray | None = None


def framed(text: Text, task: Task, frame: tuple[int, ...], queries: bool) -> tuple[Text, Task]:
    """Each row between two special tokens, such as BERT's [CLS] and [SEP]. They are part of the context."""
    if not frame:
        return text, task
    rows, length = text.ids_BT.shape
    order_BT = task.order_BT + queries * (task.target_BT & (task.order_BT == 0)).any(1, keepdims=True)
    last = np.arange(rows), 1 + (text.present_BT * np.arange(1, length + 1)).max(1, initial=0)

    def between(array_BT: np.ndarray, before: int = 0, after: int = 0) -> np.ndarray:
        array_BT = np.pad(array_BT, [(0, 0), (1, 1)])
        array_BT[:, 0], array_BT[last] = before, after
        return array_BT

    arrays = map(between, (text.previous_BT, text.starts_word_BT, text.eligible_BT))
    return (
        Text(between(text.ids_BT, *frame), *arrays, between(text.present_BT, True, True)),  # type: ignore[call-arg]
        Task(between(task.input_BT, *frame), between(order_BT), between(task.target_BT)),
    )
