"""Kernels for the touched rows of a table: the Adagrad update, and the forward and backward passes of subwords.

A program takes R rows, and reads only one byte of an untouched row. D is the width, padded to a power of two.
With subwords, word w has the rows `members[starts[w] : starts[w + 1]]`, as in `word2vec/inputs.py`.
"""

import triton
import triton.language as tl

from firth.fast.word2vec.cuda.sums import as_floats


@triton.jit(do_not_specialize=["rows"])
def adagrad(
    table: tl.tensor,
    squares: tl.tensor,
    lr: tl.float32,
    sums: tl.tensor,
    touched: tl.tensor,
    rows: tl.int32,
    DIM: tl.constexpr,
    R: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """Take the step of `RowAdagrad`, whose accumulators are `squares`, and reset `sums` and `touched` to zero."""
    row_R, on_R, at_RD, inside_RD = _block(touched, rows, DIM, R, D)
    g_RD = as_floats(tl.load(sums + at_RD, inside_RD, 0))
    square_R = tl.load(squares + row_R, on_R, 1.0) + tl.sum(g_RD * g_RD, 1) / DIM
    moved_RD = tl.load(table + at_RD, inside_RD, 0.0) - g_RD * (lr / tl.sqrt(square_R))[:, None]
    tl.debug_barrier()  # several threads may read what one of them is about to write
    tl.store(squares + row_R, square_R, on_R)
    tl.store(table + at_RD, moved_RD, inside_RD)
    tl.store(sums + at_RD, 0, inside_RD)
    tl.store(touched + row_R, 0, on_R)


@triton.jit(do_not_specialize=["words"])
def average(
    table: tl.tensor,
    vectors: tl.tensor,
    starts: tl.tensor,
    members: tl.tensor,
    touched: tl.tensor,
    words: tl.int32,
    DIM: tl.constexpr,
    R: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """Set each touched word's vector to the mean of its rows."""
    word_R, on_R, at_RD, inside_RD = _block(touched, words, DIM, R, D)
    first_R = tl.load(starts + word_R, on_R, 0)
    count_R, sum_RD = tl.load(starts + word_R + 1, on_R, 0) - first_R, tl.zeros([R, D], tl.float32)
    for k in range(tl.max(count_R, 0)):
        row_R = tl.load(members + first_R + k, k < count_R, 0).to(tl.int64)
        sum_RD += tl.load(
            table + at_RD + (row_R - word_R)[:, None] * DIM, inside_RD & (k < count_R)[:, None], 0.0
        )
    tl.store(vectors + at_RD, sum_RD / tl.maximum(count_R, 1).to(tl.float32)[:, None], inside_RD)


@triton.jit(do_not_specialize=["words"])
def spread(
    row_sums: tl.tensor,
    row_touched: tl.tensor,
    starts: tl.tensor,
    members: tl.tensor,
    sums: tl.tensor,
    touched: tl.tensor,
    words: tl.int32,
    DIM: tl.constexpr,
    R: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """Add each touched word's whole gradient to each of its rows, and reset `sums` and `touched` to zero."""
    word_R, on_R, at_RD, inside_RD = _block(touched, words, DIM, R, D)
    first_R = tl.load(starts + word_R, on_R, 0)
    count_R, g_RD = tl.load(starts + word_R + 1, on_R, 0) - first_R, tl.load(sums + at_RD, inside_RD, 0)
    for k in range(tl.max(count_R, 0)):
        row_R = tl.load(members + first_R + k, k < count_R, 0).to(tl.int64)
        there_RD = row_sums + at_RD + (row_R - word_R)[:, None] * DIM
        tl.atomic_add(there_RD, g_RD, inside_RD & (k < count_R)[:, None], sem="relaxed")
        tl.store(row_touched + row_R, 1, k < count_R)
    tl.debug_barrier()
    tl.store(sums + at_RD, 0, inside_RD)
    tl.store(touched + word_R, 0, on_R)


@triton.jit
def _block(
    touched: tl.tensor, rows: tl.tensor, DIM: tl.constexpr, R: tl.constexpr, D: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Return this program's rows, which of them are touched, and the offsets of their elements with a mask."""
    row_R, column_1D = tl.program_id(0).to(tl.int64) * R + tl.arange(0, R), tl.arange(0, D)[None, :]
    on_R = tl.load(touched + row_R, row_R < rows, 0) != 0
    return row_R, on_R, row_R[:, None] * DIM + column_1D, on_R[:, None] & (column_1D < DIM)
