"""Groups the inputs of a query into batches."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T")
R = TypeVar("R")

_TOKENS_AT_ONCE, _WINDOW_TOKENS_AT_ONCE = 2048, 4096


def batched(items: list[T], size: int) -> list[list[T]]:
    """Split a list into batches of `size` items. The last batch may be smaller."""
    return [items[start : start + size] for start in range(0, len(items), size)]


def window_batches(windows: Sequence[T], lengths: list[int]) -> list[list[T]]:
    """Return the windows in order, in batches that have a bounded number of tokens after padding."""
    return batched(list(windows), max(1, _WINDOW_TOKENS_AT_ONCE // max(lengths, default=1)))


def map_batches(
    work: Callable[[list[T]], list[R]], items: list[T], length: Callable[[T], int], seq_len: int
) -> list[R]:
    """Return the results of `work` in order. It gets batches of similar length, which need little padding."""
    results: dict[int, R] = {}
    lengths = list(map(length, items))
    waiting = sorted(range(len(items)), key=lengths.__getitem__)
    while waiting:
        rows = max(1, _TOKENS_AT_ONCE // min(lengths[waiting[-1]] or 1, 4 * seq_len))
        batch, waiting = waiting[-rows:], waiting[:-rows]
        results.update(zip(batch, work([items[row] for row in batch]), strict=True))
    return [results[row] for row in range(len(items))]


def padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Stack the rows, padding them on the right with zeros."""
    result_BT = np.zeros((len(rows), max(map(len, rows))), rows[0].dtype)
    for row, values in zip(result_BT, rows, strict=True):
        row[: len(values)] = values
    return result_BT
