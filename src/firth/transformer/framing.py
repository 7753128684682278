"""The special tokens that a pretrained model, such as BERT, expects around each row."""

import numpy as np

from firth.transformer.text import Task, Text


def framed(text: Text, task: Task, frame: tuple[int, ...], queries: bool) -> tuple[Text, Task]:
    """Put each row between the two tokens of the `frame`, which become part of the context."""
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
