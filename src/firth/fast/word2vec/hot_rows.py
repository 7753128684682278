"""A thread's private copy of the first rows of a table, which belong to frequent words or to the top of a tree.

Nearly every position writes to one of these rows, and threads that shared them would spend their time passing them
between caches. A thread therefore trains a copy for the length of one task, and then merges it into the table.
"""

import numpy as np
from numba import njit

from firth.fast.simd import LANES, load, ruler, store, total, zeros

_ONE = ruler(LANES)  # the length of one register


@njit(nogil=True, cache=True)
def borrow(table: np.ndarray, hot: int, spare: int) -> np.ndarray:
    """Copy the first `hot` rows to the rows from `spare` on, and return their present values."""
    width = table.shape[1]
    before = np.empty(hot * width, np.float32)
    for at in range(0, hot * width, LANES):
        vector = load(table, at, _ONE)
        store(before, at, vector)
        store(table, spare * width + at, vector)
    return before


@njit(nogil=True, cache=True)
def redirected(index_N: np.ndarray, hot: int, spare: int) -> np.ndarray:
    """Return the indices with `spare` added to those from 0 up to `hot`."""
    result_N = np.empty_like(index_N)
    for n in range(len(index_N)):
        result_N[n] = index_N[n] + spare if 0 <= index_N[n] < hot else index_N[n]
    return result_N


@njit(nogil=True, cache=True, error_model="numpy")
def give_back(table: np.ndarray, before: np.ndarray, spare: int) -> None:
    """Merge the copy that `borrow` made into the table."""
    width = table.shape[1]
    for at in range(0, len(before), width):
        _merge(table, before, at, spare * width + at, width)


@njit(inline="always")
def _merge(table: np.ndarray, before: np.ndarray, shared: int, copy: int, width: int) -> None:
    """Join the change a of a row's copy with the change b that other threads made to the row meanwhile.

    Unrelated changes add up. Where both made the same change, their sum would overshoot, so it is scaled by
    min(1, (|a|^2 + |b|^2) / |a + b|^2).
    """
    apart = together = zeros(_ONE)
    for t in range(0, width, LANES):
        start = load(before, shared + t, _ONE)
        a, b = load(table, copy + t, _ONE) - start, load(table, shared + t, _ONE) - start
        apart, together = apart + a * a + b * b, together + (a + b) * (a + b)
        store(table, copy + t, a + b)
    scale = total(apart) / total(together) if total(together) > total(apart) else 1
    for t in range(0, width, LANES):
        store(table, shared + t, load(before, shared + t, _ONE) + load(table, copy + t, _ONE) * scale)
