"""CPU kernels for selected rows of a table: their dot products with vectors, the gradient of those, and sums.

PyTorch would copy the rows out, multiply many tiny matrices, and make a gradient for each copy. These kernels read
the rows in place, and add the gradient directly to a sum for each row.

Shapes: B groups of N vectors of width D. Each group is multiplied by X of the table's R rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional as F

from firth.approximation import Approximation
from firth.fast.native import across_threads
from firth.fast.simd import LANES, if_below, load, prefetch, ruler, store, total, zeros
from firth.word2vec.row_sums import RowSums

_ONE = ruler(LANES)  # the length of one register
_AHEAD = 2  # the number of groups by which prefetching runs ahead
Sums = Callable[[], tuple[Tensor, Tensor] | None]


def row_dots(layer: Approximation, hidden_BND: Tensor, row_BX: Tensor) -> Tensor:
    """Compute `Approximation.row_dots`. An engine may set the layer's `row_sums` to receive its gradient."""
    if layer.sparse and _supported(hidden_BND, layer.weight):
        return RowDots.apply(hidden_BND, layer.weight, row_BX, lambda: vars(layer).get("row_sums"))
    return _Dots.apply(hidden_BND, F.embedding(row_BX, layer.weight, sparse=layer.sparse))


def add_gradient(sums: RowSums, gradient: Tensor) -> None:
    """Compute `RowSums.add`."""
    if gradient.is_sparse:
        add_rows(sums.sum_RD, gradient._indices()[0], gradient._values())
        sums.touched_R.index_fill_(0, gradient._indices()[0], 1)
    else:
        RowSums.add(sums, gradient)


def add_rows_for(optimizer: object, *arguments: Tensor) -> None:
    """Compute `RowAdagrad.add_rows`."""
    add_rows(*arguments)


class _Dots(torch.autograd.Function):
    """Computes `a @ b.mT`. Autograd would transpose b's gradient, and copying that back doubles its cost."""

    @staticmethod
    def forward(context: Any, a_BND: Tensor, b_BXD: Tensor) -> Tensor:
        context.save_for_backward(a_BND, b_BXD)
        return a_BND @ b_BXD.mT

    @staticmethod
    def backward(context: Any, grad_BNX: Tensor) -> tuple[Tensor, Tensor]:
        a_BND, b_BXD = (x.to(grad_BNX.dtype) for x in context.saved_tensors)
        return grad_BNX @ b_BXD, grad_BNX.mT @ a_BND


def _supported(hidden_BND: Tensor, table_RD: Tensor) -> bool:
    return (
        hidden_BND.is_cpu
        and hidden_BND.dtype == table_RD.dtype == torch.float32
        and table_RD.is_contiguous()
        and table_RD.shape[1] >= LANES
        and not torch.is_autocast_enabled("cpu")
    )


class RowDots(torch.autograd.Function):
    """Computes `hidden_BND @ table_RD[row_BX].mT`.

    If `sums()` returns a table of sums and a flag for each row, the backward pass accumulates the table's gradient
    there. Otherwise it returns a sparse gradient.
    """

    @staticmethod
    def forward(context: Any, hidden_BND: Tensor, table_RD: Tensor, row_BX: Tensor, sums: Sums) -> Tensor:
        context.save_for_backward(hidden_BND, table_RD, row_BX)
        context.sums, score_BNX = sums, hidden_BND.new_empty(*hidden_BND.shape[:2], row_BX.shape[1])
        hidden, table, rows, scores = map(_array, (hidden_BND, table_RD, row_BX, score_BNX))
        _check(rows, table)
        work = scores[:1].size * table.shape[1]
        across_threads(lambda part: _scores(hidden[part], table, rows[part], scores[part]), len(rows), work)
        return score_BNX

    @staticmethod
    def backward(context: Any, grad_BNX: Tensor) -> tuple[Tensor | None, ...]:
        hidden_BND, table_RD, row_BX = context.saved_tensors
        if not (sums := context.sums()):
            value_ND = (grad_BNX.mT @ hidden_BND).flatten(0, 1)
            index_1N = row_BX.reshape(1, -1)
            grad_RD = torch.sparse_coo_tensor(index_1N, value_ND, table_RD.shape, check_invariants=False)
            return grad_BNX @ F.embedding(row_BX, table_RD), grad_RD, None, None
        grad_BND, (sum_RD, touched_R) = hidden_BND.new_empty(hidden_BND.shape), sums
        grad, hidden, table, rows, out = map(_array, (grad_BNX, hidden_BND, table_RD, row_BX, grad_BND))
        work = grad[:1].size * table.shape[1]
        across_threads(lambda part: _mix(grad[part], table, rows[part], out[part]), len(rows), work)
        _add_in_parts(grad, hidden, rows, sum_RD.numpy())
        touched_R.numpy()[rows] = 1
        return grad_BND, None, None, None


def add_rows(table_RD: Tensor, row_B: Tensor, value_BD: Tensor, scale_B: Tensor | None = None) -> None:
    """Compute `table_RD.index_add_`, with an optional scale for each value."""
    if not _supported(value_BD, table_RD):
        table_RD.index_add_(0, row_B, value_BD if scale_B is None else value_BD * scale_B[:, None])
        return
    scale_B = value_BD.new_ones(len(row_B)) if scale_B is None else scale_B
    _add_in_parts(*map(_array, (scale_B[:, None, None], value_BD[:, None], row_B[:, None], table_RD)))


def _add_in_parts(grad: np.ndarray, hidden: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    _check(rows, sums)
    parts = torch.get_num_threads()
    work = grad.size * sums.shape[1] // parts
    across_threads(lambda own: _add(grad, hidden, rows, sums, own.start, own.stop, parts), parts, work)


def _check(rows: np.ndarray, table: np.ndarray) -> None:
    if rows.size and not 0 <= rows.min() <= rows.max() < len(table):
        raise IndexError("A row is outside the table.")


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


# A row's last register overlaps the one before it, unless the width is a multiple of LANES.


@njit(inline="always")
def _fetch(table: np.ndarray, row: int) -> None:
    for d in range(0, table.shape[-1] + LANES - 1, LANES):
        prefetch(table, row * table.shape[-1] + d, _ONE)


@njit(inline="always")
def _new_in_last(dim: int) -> Any:
    """Return a mask that is 1 in the lanes of a row's last register that no earlier register covers."""
    return if_below(load(np.arange(LANES).astype(np.float32), 0, _ONE), -dim % LANES, 0, 1)


@njit(nogil=True, cache=True)
def _scores(hidden: np.ndarray, table: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> None:
    (groups, vectors, dim), new = hidden.shape, _new_in_last(hidden.shape[2])
    for b in range(groups):
        for x in range(rows.shape[1]):
            _fetch(table, rows[min(b + _AHEAD, groups - 1), x])
            row = rows[b, x] * dim
            last = load(table, row + dim - LANES, _ONE) * new
            for n in range(vectors):
                vector = (b * vectors + n) * dim
                part = last * load(hidden, vector + dim - LANES, _ONE)
                for d in range(0, dim - LANES, LANES):
                    part = part + load(table, row + d, _ONE) * load(hidden, vector + d, _ONE)
                scores[b, n, x] = total(part)


@njit(nogil=True, cache=True)
def _mix(grad: np.ndarray, table: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Compute the gradient of the hidden vectors, which is a weighted sum of the rows."""
    groups, vectors, dim = out.shape
    for b in range(groups):
        for x in range(rows.shape[1]):
            _fetch(table, rows[min(b + _AHEAD, groups - 1), x])
        for n in range(vectors):
            for d in range(0, dim, LANES):
                at, part = min(d, dim - LANES), zeros(_ONE)
                for x in range(rows.shape[1]):
                    part = part + grad[b, n, x] * load(table, rows[b, x] * dim + at, _ONE)
                store(out, (b * vectors + n) * dim + at, part)


@njit(nogil=True, cache=True)
def _add(
    grad: np.ndarray,
    hidden: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
    first: int,
    stop: int,
    parts: int,
) -> None:
    """Accumulate the gradient of the rows in parts `first` to `stop`. The order does not depend on the threads."""
    _, vectors, dim = hidden.shape
    owner = np.arange(256) % parts  # rows are assigned in fours, since neighbours share cache lines
    own, count = np.empty((rows.size + 1, 3), np.int64), 0
    for b in range(len(rows)):
        for x in range(rows.shape[1]):
            own[count, 0], own[count, 1], own[count, 2] = b, x, rows[b, x]
            part_of_row = owner[rows[b, x] >> 2 & 255]
            count += (first <= part_of_row) & (part_of_row < stop)
    for k in range(count):
        later = min(k + 4 * _AHEAD, count - 1)
        _fetch(sums, own[later, 2])
        if vectors == 1:
            _fetch(hidden, own[later, 0])
        b, x, row = own[k, 0], own[k, 1], own[k, 2]
        last = load(sums, row * dim + dim - LANES, _ONE)  # read it before an overlapping store changes it
        for d in range(0, dim, LANES):
            at = min(d, dim - LANES)
            part = load(sums, row * dim + at, _ONE) if d < dim - LANES else last
            for n in range(vectors):
                part = part + grad[b, n, np.uint64(x)] * load(hidden, (b * vectors + n) * dim + at, _ONE)
            store(sums, row * dim + at, part)
