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
    prefetch_own,
    row_sums,
    ruler,
    store,
    total,
    unsigned,
    zeros,
)
from firth.fast.word2vec.ring import advance, leave

EACH_WORD, MEAN_UNDIVIDED, MEAN_DIVIDED = range(3)
_ONE = ruler(LANES)  # the length of one register
_LANE = np.arange(LANES, dtype=np.float32)
_SUM_EVERY = 64  # the positions whose losses are added in single precision
_AHEAD = 4  # the number of positions by which prefetching runs ahead


@njit(nogil=True, cache=True, error_model="numpy")
def skipgram(
    input_table: np.ndarray,
    output_table: np.ndarray,
    words: np.ndarray,
    bounds: np.ndarray,
    decisions: np.ndarray,
    lr: float,
    tile: tuple[int, ...],
    tiles: tuple[int, ...],
    starts: np.ndarray | None,
    rows: np.ndarray | None,
    block_outputs: int,
    block_inputs: int,
) -> float:
    """Train on each position in turn, and return the sum of their losses.

    Position p has its window at `bounds[p]` in `words` (see `Windows`). `decisions[p]` lists its outputs as
    2 * row for the sign +1 and 2 * row + 1 for -1, padded with -1.

    With subwords, word w is the mean of the input rows `rows[starts[w] : starts[w + 1]]`.
    """
    length, reach, most_outputs = LANES * len(tile), _reach(bounds), decisions.shape[1]
    width = length * len(tiles)
    x = aligned(min(2 * reach, block_inputs) * width)  # the inputs, as they were before the update
    pairs = min(2 * reach, block_inputs) * min(most_outputs, block_outputs) + LANES
    g, y, dots = aligned(pairs), aligned(pairs), aligned(pairs * LANES)
    window, output = np.zeros(2 * reach, np.int64), np.empty(most_outputs, np.int64)
    slots = np.zeros(1 << int(np.log2(2 * reach) + 1), np.int64)
    source = input_table.reshape(-1) if starts is None else aligned(2 * len(slots) * width)

    losses, loss = zeros(_ONE), 0.0
    oldest, newest = 0, 0  # the places between these are in the ring
    for p in range(len(bounds)):
        start, centre, stop = bounds[p, 0], bounds[p, 1], bounds[p, 2]
        size, later = stop - start - 1, unsigned(min(p + _AHEAD, len(bounds) - 1))
        if starts is not None:
            oldest, newest = advance(
                input_table, starts, rows, words, centre, reach, oldest, newest, source, slots, tile, width
            )
        for i in range(size):
            place = start + i + (start + i >= centre)
            row = words[unsigned(place)] if starts is None else slots[unsigned(place & (len(slots) - 1))]
            window[unsigned(i)] = row * width

        first_i = first_j = 0
        while first_j < most_outputs and decisions[p, unsigned(first_j)] >= 0:
            n, m = min(size - first_i, block_inputs), 0
            while m < min(most_outputs - first_j, block_outputs) and decisions[p, unsigned(first_j + m)] >= 0:
                decision = decisions[p, unsigned(first_j + m)]
                output[unsigned(m)] = (decision >> 1) * width
                for i in range(0, n, LANES):  # the pair (i, j) has the index j n + i
                    store(y, m * n + i, zeros(_ONE) + np.float32(1 - 2 * (decision & 1)))
                m += 1

            for t in range(0, width, length):
                for i in range(n):
                    vector = load(source, window[unsigned(first_i + i)] + t, tile)
                    store(x, i * width + t, vector)
                    for j in range(m):
                        at = (j * n + i) * LANES
                        part = partial_dot(vector, load(output_table, output[unsigned(j)] + t, tile))
                        store(dots, at, part + load(dots, at, _ONE) if t else part)
            losses = losses + _gradients(dots, y, n * m, lr, g)

            # Update the rows, and prefetch a later position's rows one at a time, since a burst would stall.
            for t in range(0, width, length):
                if starts is None:
                    word = words[unsigned(min(centre + _AHEAD + reach, len(words) - 1))]
                    prefetch_own(source, word * width + t, tile)
                for i in range(n):
                    at = window[unsigned(first_i + i)] + t
                    vector = load(source, at, tile)
                    for j in range(m):
                        row = output[unsigned(j)] + t
                        vector = vector + g[unsigned(j * n + i)] * load(output_table, row, tile)
                    store(source, at, vector)
                for j in range(m):
                    needed = max(decisions[later, unsigned(first_j + j)] >> 1, 0)
                    prefetch_own(output_table, needed * width + t, tile)
                    vector = load(output_table, output[unsigned(j)] + t, tile)
                    for i in range(n):
                        vector = vector + g[unsigned(j * n + i)] * load(x, i * width + t, tile)
                    store(output_table, output[unsigned(j)] + t, vector)
            first_i += block_inputs
            if first_i >= size:
                first_i, first_j = 0, first_j + m
        if p % _SUM_EVERY == 0:
            losses, loss = zeros(_ONE), loss + total(losses)

    if starts is not None:
        for place in range(oldest, newest):
            leave(input_table, starts, rows, words, place, source, slots, tile, width)
    return loss + total(losses)


@njit(nogil=True, cache=True, error_model="numpy")
def cbow(
    input_table: np.ndarray,
    output_table: np.ndarray,
    words: np.ndarray,
    bounds: np.ndarray,
    decisions: np.ndarray,
    lr: float,
    tile: tuple[int, ...],
    tiles: tuple[int, ...],
    starts: np.ndarray | None,
    rows: np.ndarray | None,
    block_outputs: int,
    divided: bool,
) -> float:
    """Train as `skipgram` does, but with the mean of the window as the only input."""
    length, reach, most_outputs = LANES * len(tile), _reach(bounds), decisions.shape[1]
    width = length * len(tiles)
    x, pairs = aligned(width), min(most_outputs, block_outputs) + LANES
    g, y, dots = aligned(pairs), aligned(pairs), aligned(pairs * LANES)
    window, output = np.zeros(2 * reach, np.int64), np.empty(most_outputs, np.int64)
    slots = np.zeros(1 << int(np.log2(2 * reach) + 1), np.int64)
    source = input_table.reshape(-1) if starts is None else aligned(2 * len(slots) * width)

    losses, loss, oldest, newest = zeros(_ONE), 0.0, 0, 0
    for p in range(len(bounds)):
        start, centre, stop = bounds[p, 0], bounds[p, 1], bounds[p, 2]
        size, later = stop - start - 1, unsigned(min(p + _AHEAD, len(bounds) - 1))
        share = np.float32(1) / np.float32(size)
        if starts is not None:
            oldest, newest = advance(
                input_table, starts, rows, words, centre, reach, oldest, newest, source, slots, tile, width
            )

        first_j = 0
        while first_j < most_outputs and decisions[p, unsigned(first_j)] >= 0:
            m = 0
            for t in range(0, width, length):
                vector = zeros(tile)
                for i in range(size):
                    place = start + i + (start + i >= centre)
                    slot = unsigned(place & (len(slots) - 1))
                    row = words[unsigned(place)] if starts is None else slots[slot]
                    window[unsigned(i)] = row * width
                    vector = vector + load(source, row * width + t, tile)
                vector = vector * share
                store(x, t, vector)
                m = 0
                while (
                    m < min(most_outputs - first_j, block_outputs)
                    and decisions[p, unsigned(first_j + m)] >= 0
                ):
                    decision = decisions[p, unsigned(first_j + m)]
                    output[unsigned(m)], y[unsigned(m)] = (decision >> 1) * width, 1 - 2 * (decision & 1)
                    part = partial_dot(vector, load(output_table, (decision >> 1) * width + t, tile))
                    store(dots, m * LANES, part + load(dots, m * LANES, _ONE) if t else part)
                    m += 1
            losses = losses + _gradients(dots, y, m, lr, g)

            for t in range(0, width, length):
                if starts is None:
                    word = words[unsigned(min(centre + _AHEAD + reach, len(words) - 1))]
                    prefetch_own(source, word * width + t, tile)
                vector = zeros(tile)
                for j in range(m):
                    vector = vector + g[unsigned(j)] * load(output_table, output[unsigned(j)] + t, tile)
                if divided:
                    vector = vector * share
                for i in range(size):
                    at = window[unsigned(i)] + t
                    store(source, at, load(source, at, tile) + vector)
                vector = load(x, t, tile)
                for j in range(m):
                    needed = max(decisions[later, unsigned(first_j + j)] >> 1, 0)
                    prefetch_own(output_table, needed * width + t, tile)
                    at = output[unsigned(j)] + t
                    store(output_table, at, load(output_table, at, tile) + g[unsigned(j)] * vector)
            first_j += m
        if p % _SUM_EVERY == 0:
            losses, loss = zeros(_ONE), loss + total(losses)

    if starts is not None:
        for place in range(oldest, newest):
            leave(input_table, starts, rows, words, place, source, slots, tile, width)
    return loss + total(losses)


@njit(inline="always")
def _reach(bounds: np.ndarray) -> int:
    """Return the most words that any window has on one side of its centre."""
    reach = 1
    for p in range(len(bounds)):
        reach = max(reach, bounds[p, 1] - bounds[p, 0], bounds[p, 2] - bounds[p, 1] - 1)
    return reach


@njit(error_model="numpy", forceinline=True, _nrt=False)
def _gradients(dots: np.ndarray, y: np.ndarray, pairs: int, lr: float, g: np.ndarray) -> Any:
    """Write g for each pair, given a register of `dots` that sums to its score. Return the losses as a register."""
    losses = zeros(_ONE)
    for pair in range(0, pairs, LANES):
        miss, cost = _logistic(row_sums(dots, pair * LANES) * load(y, pair, _ONE))
        store(g, pair, miss * (load(y, pair, _ONE) * lr))
        losses = losses + if_below(load(_LANE, 0, _ONE), pairs - pair, cost, 0)
    return losses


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
