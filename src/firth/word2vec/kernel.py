"""The fused kernel: in-place SGD on the summed loss of one position after another.

At a position, N input vectors x_i meet M output vectors u_j, each with a sign y_j: +1 for the predicted
word or a left turn, -1 for a noise word or a right turn.

    loss = sum over i, j of -log sigmoid(y_j x_i . u_j)
    g_ij = lr y_j sigmoid(-y_j x_i . u_j),    x_i += sum over j of g_ij u_j,    u_j += sum over i of g_ij x_i

Skip-gram's inputs are the words of the window. CBOW has one input, their mean. Every gradient is taken at
copies of the rows made before the update, so it is exact even when a word occurs twice.

Arrays are addressed by flat index. A row is a whole number of tiles, and a tile fits in the registers.
"""

from typing import Any

import numpy as np
from numba import njit

from firth.word2vec.simd import (
    LANES,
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

EACH_WORD, MEAN_UNDIVIDED, MEAN_DIVIDED = range(3)
_EIGHT = ruler(LANES)
_AHEAD = 2  # positions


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
    hot: int,
    spare: int,
) -> float:
    """Train on each position in turn, and return the sum of their losses.

    Position p has its window at `bounds[p]` in `words` (see `Windows`). `decisions[p]` lists its outputs as
    2 * row for the sign +1 and 2 * row + 1 for -1, padded with -1. `inputs` is one of the constants above.

    Every position writes to the top of a tree, and threads that shared those rows would spend their time
    passing them between caches. So the first `hot` output rows train as copies, from row `spare` on.
    """
    width = input_table.shape[1]
    length = LANES * len(tile)
    most_inputs = 1
    for p in range(len(bounds)):
        most_inputs = max(most_inputs, bounds[p, 2] - bounds[p, 0])
    stride = (decisions.shape[1] + LANES - 1) // LANES * LANES
    x = aligned(most_inputs * width)
    u = aligned(stride * width)
    g = aligned(most_inputs * stride)
    dots = aligned(most_inputs * stride * LANES)
    sign = aligned(stride)
    window = np.empty(most_inputs, np.int64)
    output = np.empty(stride, np.int64)
    before = aligned(hot * width)
    for at in range(0, hot * width, length):
        vector = load(output_table, at, tile)
        store(before, at, vector)
        store(output_table, spare * width + at, vector)

    loss = 0.0
    for p in range(len(bounds)):
        start, centre, stop = bounds[p, 0], bounds[p, 1], bounds[p, 2]
        size = stop - start - 1
        for i in range(size):
            window[i] = words[start + i + (start + i >= centre)] * width

        # Copy the rows.
        n = size if inputs == EACH_WORD else 1
        m = 0
        while m < decisions.shape[1] and decisions[p, m] >= 0:
            m += 1
        for j in range(0, m, LANES):
            store(sign, j, zeros(_EIGHT))
        for j in range(m):
            sign[j] = 1 - 2 * (decisions[p, j] & 1)
            output[j] = _place(decisions[p, j], hot, spare) * width
        for t in range(0, width, length):
            for j in range(m):
                store(u, j * width + t, load(output_table, output[j] + t, tile))
            if inputs == EACH_WORD:
                for i in range(size):
                    store(x, i * width + t, load(input_table, window[i] + t, tile))
            else:
                vector = zeros(tile)
                for i in range(size):
                    vector = vector + load(input_table, window[i] + t, tile)
                store(x, t, vector * (1 / size))

        # Scores, losses and g.
        for t in range(0, width, length):
            for i in range(n):
                vector = load(x, i * width + t, tile)
                for j in range(m):
                    at = (i * stride + j) * LANES
                    part = partial_dot(vector, load(u, j * width + t, tile))
                    store(dots, at, part + load(dots, at, _EIGHT) if t else part)
        losses = zeros(_EIGHT)
        for j in range(0, m, LANES):
            y = load(sign, j, _EIGHT)
            for i in range(n):
                miss, cost = _logistic(y * row_sums(dots, (i * stride + j) * LANES))
                store(g, i * stride + j, y * lr * miss)
                losses = losses + cost * magnitude(y)
        loss += total(losses)

        # Update. Meanwhile fetch a later position's rows, one at a time: a burst of fetches would stall.
        later = min(p + _AHEAD, len(bounds) - 1)
        for t in range(0, width, length):
            prefetch(
                input_table, words[min(centre + _AHEAD + most_inputs // 2, len(words) - 1)] * width + t, tile
            )
            for j in range(m):
                prefetch(output_table, _place(max(decisions[later, j], 0), hot, spare) * width + t, tile)
                at = output[j] + t
                vector = load(output_table, at, tile)
                for i in range(n):
                    vector = vector + g[i * stride + j] * load(x, i * width + t, tile)
                store(output_table, at, vector)
            for i in range(n):
                vector = zeros(tile)
                for j in range(m):
                    vector = vector + g[i * stride + j] * load(u, j * width + t, tile)
                if inputs == MEAN_DIVIDED:
                    vector = vector * (1 / size)
                for k in range(i, i + 1 if inputs == EACH_WORD else size):
                    store(input_table, window[k] + t, load(input_table, window[k] + t, tile) + vector)

    for at in range(0, hot * width, width):
        _merge(output_table, before, at, spare * width + at, width)
    return loss


@njit(inline="always")
def _place(decision: int, hot: int, spare: int) -> int:
    return (decision >> 1) + spare * (decision >> 1 < hot)


@njit(inline="always")
def _merge(table: np.ndarray, before: np.ndarray, shared: int, copy: int, width: int) -> None:
    """Join the change a of a row's copy with the change b that other threads made to the row meanwhile.

    Unrelated changes add up. Where both made the same change, their sum would overshoot, so it is scaled by
    min(1, (|a|^2 + |b|^2) / |a + b|^2).
    """
    apart = together = zeros(_EIGHT)
    for t in range(0, width, LANES):
        start = load(before, shared + t, _EIGHT)
        a, b = load(table, copy + t, _EIGHT) - start, load(table, shared + t, _EIGHT) - start
        apart, together = apart + a * a + b * b, together + (a + b) * (a + b)
        store(table, copy + t, a + b)
    scale = total(apart) / total(together) if total(together) > total(apart) else 1
    for t in range(0, width, LANES):
        store(table, shared + t, load(before, shared + t, _EIGHT) + load(table, copy + t, _EIGHT) * scale)


@njit(inline="always")
def _logistic(z: Any) -> tuple[Any, Any]:
    """sigmoid(-z) and -log sigmoid(z), each to within 3e-6, with no table and no branch."""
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


@njit(inline="always")
def aligned(size: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    floats = np.zeros(size + 16, np.float32)
    return floats[16 - np.int64(floats.ctypes.data) % 64 // 4 :]
