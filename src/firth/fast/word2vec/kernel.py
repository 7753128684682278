"""The fused kernel: in-place SGD on the summed loss of one position after another.

At a position, N input vectors x_i are scored against M output vectors u_j. The sign y_j is +1 for the predicted
word or a left turn, -1 for a noise word or a right turn.

    loss = sum over i, j of -log sigmoid(y_j x_i . u_j)
    g_ij = lr y_j sigmoid(-y_j x_i . u_j),    x_i += sum over j of g_ij u_j,    u_j += sum over i of g_ij x_i

Skip-gram's inputs are the words of the window. CBOW has one input, their mean. Every gradient is taken at the
rows as they were before the update, so it is exact even when a word occurs twice.

Many gradients taken at the same rows add up and overshoot. A position with a wider window or more noise words than
the defaults is therefore split into blocks of inputs and outputs, and each block takes its own step.

Arrays are addressed by flat index. A row is a whole number of tiles, and a tile fits in the registers.
"""

from typing import Any

import numpy as np
from numba import njit

from firth.fast.simd import (
    LANES,
    aligned,
    if_below,
    load,
    magnitude,
    partial_dot,
    prefetch,
    row_sums,
    ruler,
    store,
    total,
    zeros,
)
from firth.fast.word2vec.ring import enter, leave

EACH_WORD, MEAN_UNDIVIDED, MEAN_DIVIDED = range(3)
_ONE = ruler(LANES)  # the length of one register
unsigned = np.uint64  # Numba skips its test for a negative index if the index is unsigned
_AHEAD = 4  # the number of positions by which prefetching runs ahead


@njit(nogil=True, cache=True, error_model="numpy")
def descend(
    input_table: np.ndarray,
    output_table: np.ndarray,
    words: np.ndarray,
    bounds: np.ndarray,
    decisions: np.ndarray,
    inputs: int,
    lr: float,
    tile: tuple[int, ...],
    tiles: tuple[int, ...],
    hot: int,
    spare: int,
    block_inputs: int,
    block_outputs: int,
    starts: np.ndarray | None,
    rows: np.ndarray | None,
) -> float:
    """Train on each position in turn, and return the sum of their losses.

    Position p has its window at `bounds[p]` in `words` (see `Windows`). `decisions[p]` lists its outputs as
    2 * row for the sign +1 and 2 * row + 1 for -1, padded with -1. `inputs` is one of the constants above.

    Every position writes to the top of a tree, and threads that shared those rows would spend their time
    passing them between caches. The first `hot` output rows are therefore trained in a copy, at row `spare`.

    With subwords, word w is the mean of the input rows `rows[starts[w] : starts[w + 1]]`.
    """
    length = LANES * len(tile)
    width = length * len(tiles)
    reach, most_outputs = 1, decisions.shape[1]
    for p in range(len(bounds)):
        reach = max(reach, bounds[p, 1] - bounds[p, 0], bounds[p, 2] - bounds[p, 1] - 1)
    x = aligned(min(2 * reach, block_inputs) * width)  # the inputs, as they were before the update
    pairs = min(2 * reach, block_inputs) * min(most_outputs, block_outputs) + LANES
    g, y, dots = aligned(pairs), aligned(pairs), aligned(pairs * LANES)
    window, output, lane = np.zeros(2 * reach, np.int64), np.empty(most_outputs, np.int64), aligned(LANES)
    for i in range(LANES):
        lane[i] = i
    slots = np.zeros(1 << int(np.log2(2 * reach) + 1), np.int64)
    source = input_table.reshape(-1) if starts is None else aligned(2 * len(slots) * width)
    before = aligned(hot * width)
    for at in range(0, hot * width, length):
        vector = load(output_table, at, tile)
        store(before, at, vector)
        store(output_table, spare * width + at, vector)

    loss, oldest, newest = 0.0, 0, 0  # the places from `oldest` up to `newest` are in the ring
    for p in range(len(bounds)):
        start, centre, stop = bounds[p, 0], bounds[p, 1], bounds[p, 2]
        size, later = stop - start - 1, min(p + _AHEAD, len(bounds) - 1)
        if starts is not None:
            while oldest < min(centre - reach, newest):
                leave(input_table, starts, rows, words, oldest, source, slots, tile, width)
                oldest += 1
            oldest, newest = max(oldest, centre - reach), max(newest, centre - reach)
            while newest < min(centre + reach + 1, len(words)):
                enter(input_table, starts, rows, words, newest, oldest, source, slots, tile, width)
                newest += 1
        for i in range(size):
            place = start + i + (start + i >= centre)
            row = words[unsigned(place)] if starts is None else slots[unsigned(place & (len(slots) - 1))]
            window[unsigned(i)] = row * width

        first_i = first_j = 0
        while first_j < most_outputs and decisions[p, first_j] >= 0:
            n, m = min(size - first_i, block_inputs) if inputs == EACH_WORD else 1, 0
            while m < min(most_outputs - first_j, block_outputs) and decisions[p, first_j + m] >= 0:
                output[m] = _place(decisions[p, first_j + m], hot, spare) * width
                m += 1
            for t in range(0, width, length):
                if inputs == EACH_WORD:
                    for i in range(n):
                        store(x, i * width + t, load(source, window[unsigned(first_i + i)] + t, tile))
                else:
                    vector = zeros(tile)
                    for i in range(size):
                        vector = vector + load(source, window[i] + t, tile)
                    store(x, t, vector * (1 / size))

            # Compute the scores, the losses and g. The pair (i, j) has the index j n + i.
            for t in range(0, width, length):
                for j in range(m):
                    vector = load(output_table, output[j] + t, tile)
                    sign = np.float32(1 - 2 * (decisions[p, unsigned(first_j + j)] & 1))
                    for i in range(n):
                        pair, part = j * n + i, partial_dot(vector, load(x, i * width + t, tile))
                        store(dots, pair * LANES, part + load(dots, pair * LANES, _ONE) if t else part)
                        y[unsigned(pair)] = sign
            losses = zeros(_ONE)
            for pair in range(0, n * m, LANES):
                miss, cost = _logistic(row_sums(dots, pair * LANES) * load(y, pair, _ONE))
                store(g, pair, miss * load(y, pair, _ONE) * lr)
                losses = losses + if_below(load(lane, 0, _ONE), n * m - pair, cost, 0)
            loss += total(losses)

            # Update the rows, and prefetch a later position's rows one at a time, since a burst would stall.
            for t in range(0, width, length):
                if starts is None:
                    prefetch(source, words[min(centre + _AHEAD + reach, len(words) - 1)] * width + t, tile)
                for i in range(n):
                    vector = zeros(tile)
                    for j in range(m):
                        vector = vector + g[unsigned(j * n + i)] * load(output_table, output[j] + t, tile)
                    if inputs == MEAN_DIVIDED:
                        vector = vector * (1 / size)
                    for k in range(first_i + i, first_i + i + 1 if inputs == EACH_WORD else size):
                        at = window[unsigned(k)] + t
                        store(source, at, load(source, at, tile) + vector)
                for j in range(m):
                    coming = max(decisions[later, unsigned(first_j + j)], 0)
                    prefetch(output_table, _place(coming, hot, spare) * width + t, tile)
                    vector = zeros(tile)
                    for i in range(n):
                        vector = vector + g[unsigned(j * n + i)] * load(x, i * width + t, tile)
                    store(output_table, output[j] + t, load(output_table, output[j] + t, tile) + vector)
            first_i += block_inputs
            if inputs != EACH_WORD or first_i >= size:
                first_i, first_j = 0, first_j + m

    if starts is not None:
        for place in range(oldest, newest):
            leave(input_table, starts, rows, words, place, source, slots, tile, width)
    for at in range(0, hot * width, width):
        _merge(output_table, before, at, spare * width + at, width)
    return loss


@njit(inline="always")
def _place(decision: int, hot: int, spare: int) -> int:
    """Return the output row of a decision, which for a hot row is this thread's copy."""
    return (decision >> 1) + spare * (decision >> 1 < hot)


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


@njit(inline="always")
def _logistic(z: Any) -> tuple[Any, Any]:
    """Return sigmoid(-z) and -log sigmoid(z), each to within 3e-6, without a table or a branch."""
    size = magnitude(z)
    # e = exp(-|z|), as the 32nd power of a Taylor series. Beyond 16 it no longer matters.
    a = if_below(size, 16, size, 16) * (-1 / 32)
    e = 1 + a * (1 + a * (1 / 2 + a * (1 / 6 + a * (1 / 24 + a * (1 / 120)))))
    for _ in range(5):
        e = e * e
    # log(1 + e) = 2 artanh(b), where b is at most 1/3.
    b = e / (2 + e)
    c = b * b
    log = b * (2 + c * (2 / 3 + c * (2 / 5 + c * (2 / 7 + c * (2 / 9)))))
    return if_below(z, 0, 1, e) / (1 + e), log + (size - z) * 0.5
