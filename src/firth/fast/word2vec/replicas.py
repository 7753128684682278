"""Copies of the two tables that train apart and then merge: one on each rank, or one for each thread.

When replica r has changed a row by d_r, every replica sets the row to

    row + s * sum of d_r,    s = min(1, c * (sum of |d_r|^2) / |sum of d_r|^2)

Unrelated changes add up, as they would have in one process. Where the replicas all made the same change, their
sum would overshoot and their mean would waste all but one, so the row moves by c times that change.
A rare row is far from overshooting, so beyond the first rows c grows as the square root of the row's index.

Word vectors share a large mean, so every replica's changes agree along the mean of the other table. The rule is
applied once to that component and once to the rest, which would otherwise be scaled down with it.

The more often a row is trained, the sooner its copies drift apart. The frequent rows come first in both tables,
so a merge covers only the first rows: twice as many every second time, four times as many every fourth time, and
so on, up to all of them every sixteenth time. Of those, it exchanges the ones that some replica has touched.

Shapes: C local copies of R rows, of which N are merged; vectors of width D, padded to W.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit

from firth.training.ranks import Ranks

OVERSHOOT = 1.25  # c of the first rows; well above 2, they would swing ever wider
_FULL_EVERY = 16  # merges
_ROWS_PER_TASK, _ROWS_IN_THE_MEAN = 2048, 2000


def default_interval(replicas: int) -> int:
    """Return the tokens that a replica trains on between merges. Many replicas diverge sooner than a few."""
    return max((128 // replicas) ** 3, 4096)


def first_rows(interval: int, replicas: int) -> int:
    """Return the number of rows that every merge covers. A longer interval, or more replicas, let more drift."""
    return math.ceil(max(4, replicas) * math.sqrt(interval))


class Replicas:
    """Merges copies of the tables. Each copy holds the `input_rows` of the input table, then the output table.

    `run` is the built-in `map` or a thread pool's. Every merge covers the `first_rows` of both tables.
    """

    def __init__(
        self, copies_CRW: np.ndarray, input_rows: int, dim: int, ranks: Ranks, run: Any, first_rows: int
    ) -> None:
        self.copies_CRW, self.agreed_RW = copies_CRW, copies_CRW[0].copy()
        self.touched_CR = np.zeros(copies_CRW.shape[:2], np.uint8)
        self.input_rows, self.dim, self.ranks, self.run = input_rows, dim, ranks, run
        self.first_rows = first_rows
        place_R = np.r_[:input_rows, : len(self.agreed_RW) - input_rows]
        self._overshoot_R = OVERSHOOT * np.sqrt(np.maximum(place_R / first_rows, 1))
        self._change = np.empty((len(self.agreed_RW), dim + 2), np.float32)

    def touch(self, copy: int, words: np.ndarray, decisions: np.ndarray, word_rows: Any = None) -> None:
        """Mark the rows of one copy that these words and decisions will change."""
        _touch(self.touched_CR[copy], words, decisions, self.input_rows, *word_rows or (None, None))

    def merge(self, turn: int | None = None) -> int:
        """Merge the rows that are due at `turn` (counted from 1), or else all rows. Return the bytes exchanged."""
        first = self.first_rows * (turn & -turn) if turn and turn % _FULL_EVERY else len(self.agreed_RW)
        inputs = min(first, self.input_rows)
        due = np.r_[:inputs, self.input_rows : min(self.input_rows + first, len(self.agreed_RW))]
        touched = self.ranks.max(torch.from_numpy(self.touched_CR[:, due].max(0))).numpy()
        row_N = due[touched > 0]
        # Each row has the sum of the changes, and then the sums of their squares: in all, and along the mean.
        change, along = self._change[: len(row_N)], (self._directions(), self.input_rows)
        self._in_parts(_gather, row_N, change, *along)
        if len(row_N):
            self.ranks.sum(torch.from_numpy(change))
        self._in_parts(_apply, row_N, change, *along, self._overshoot_R)
        return touched.nbytes + change.nbytes

    def _directions(self) -> np.ndarray:
        """Return the unit mean of the output table's first rows, and that of the input table's. Either may be 0."""
        tables = self.agreed_RW[self.input_rows :], self.agreed_RW[: self.input_rows]
        sum_2D = np.stack([table[:_ROWS_IN_THE_MEAN, : self.dim].sum(0) for table in tables])
        return sum_2D / np.linalg.norm(sum_2D, axis=1, keepdims=True).clip(1e-12)

    def _in_parts(self, work: Callable[..., None], row_N: np.ndarray, change: np.ndarray, *rest: Any) -> None:
        def part(first: int) -> None:
            rows = slice(first, first + _ROWS_PER_TASK)
            work(self.copies_CRW, self.agreed_RW, self.touched_CR, row_N[rows], change[rows], *rest)

        list(self.run(part, range(0, max(len(row_N), 1), _ROWS_PER_TASK)))


@njit(nogil=True, cache=True)
def _touch(
    touched_R: np.ndarray, words: np.ndarray, decisions: np.ndarray, input_rows: int, starts: Any, rows: Any
) -> None:
    for word in words:
        if starts is None:
            touched_R[word] = 1
        else:
            for at in range(starts[word], starts[word + 1]):
                touched_R[rows[at]] = 1
    for decision in decisions.ravel():
        if decision >= 0:
            touched_R[input_rows + (decision >> 1)] = 1


@njit(nogil=True, cache=True, fastmath=True)
def _gather(
    copies_CRW: np.ndarray,
    agreed_RW: np.ndarray,
    touched_CR: np.ndarray,
    row_N: np.ndarray,
    change: np.ndarray,
    direction_2D: np.ndarray,
    input_rows: int,
) -> None:
    dim = change.shape[1] - 2
    for n, row in enumerate(row_N):
        summed, agreed, direction = change[n], agreed_RW[row], direction_2D[np.int64(row >= input_rows)]
        summed[:] = 0
        for copy in range(len(copies_CRW)):
            if touched_CR[copy, row]:
                trained, squares, along = copies_CRW[copy, row], np.float32(0), np.float32(0)
                for d in range(dim):
                    step = trained[d] - agreed[d]
                    summed[d] += step
                    squares += step * step
                    along += step * direction[d]
                summed[dim] += squares
                summed[dim + 1] += along * along


@njit(nogil=True, cache=True, error_model="numpy", fastmath={"reassoc"})
def _apply(
    copies_CRW: np.ndarray,
    agreed_RW: np.ndarray,
    touched_CR: np.ndarray,
    row_N: np.ndarray,
    change: np.ndarray,
    direction_2D: np.ndarray,
    input_rows: int,
    overshoot_R: np.ndarray,
) -> None:
    dim = change.shape[1] - 2
    for n, row in enumerate(row_N):
        summed, agreed, direction = change[n], agreed_RW[row], direction_2D[np.int64(row >= input_rows)]
        along = rest = np.float32(0)
        for d in range(dim):
            along += summed[d] * direction[d]
        for d in range(dim):
            summed[d] -= along * direction[d]
            rest += summed[d] * summed[d]
        scale = _scale(overshoot_R[row] * max(summed[dim] - summed[dim + 1], 0), rest)
        along *= _scale(overshoot_R[row] * summed[dim + 1], along * along)
        for d in range(dim):
            agreed[d] += scale * summed[d] + along * direction[d]
        for copy in range(len(copies_CRW)):
            trained = copies_CRW[copy, row]
            for d in range(dim):
                trained[d] = agreed[d]
            touched_CR[copy, row] = 0


@njit(inline="always")
def _scale(limit: float, together: float) -> np.float32:
    return np.float32(limit / together if together > limit else 1)
