"""A kernel for `WindowSampler.cut`."""

import numpy as np
from numba import njit

from firth.corpus.streams import Stream
from firth.fast.word2vec.splitmix import random_pair
from firth.word2vec.windows import Windows, WindowSampler


def cut(sampler: WindowSampler, stream: Stream, spans: np.ndarray, key: int) -> Windows:
    """Compute `WindowSampler.cut`."""
    return Windows(*_cut(stream.ids, stream.offsets, spans, sampler.thresholds, sampler.window, key))


@njit(nogil=True, cache=True)
def _cut(
    ids: np.ndarray, offsets: np.ndarray, spans: np.ndarray, thresholds: np.ndarray, window: int, key: int
) -> tuple[np.ndarray, np.ndarray]:
    capacity = 1
    for row in range(len(spans)):
        capacity += spans[row, 1] - spans[row, 0] + 2 * window
    words = np.empty(capacity, np.int32)
    reach = np.empty(capacity, np.int32)
    bounds = np.empty((capacity, 3), np.int32)
    kept = positions = 0
    for row in range(len(spans)):
        start, stop = spans[row, 0], spans[row, 1]
        document = interval_at(offsets, start)
        while start < stop:
            # Take one document's part of the span, with up to `window` kept words on each side.
            end = min(stop, offsets[document + 1])
            position, before = start, 0
            while position > offsets[document] and before < window:
                position -= 1
                before += random_pair(key, position)[0] < thresholds[ids[position]]
            first = last_centre = kept
            while position < offsets[document + 1] and kept - last_centre < window:
                chance, size = random_pair(key, position)
                words[kept] = ids[position]
                reach[kept] = 1 + (size * window >> 32)
                kept += chance < thresholds[ids[position]]  # a branch here would be unpredictable
                position += 1
                if position <= end:
                    last_centre = kept
            if kept - first > 1:
                for centre in range(first + before, last_centre):
                    bounds[positions, 0] = max(first, centre - reach[centre])
                    bounds[positions, 1] = centre
                    bounds[positions, 2] = min(kept, centre + reach[centre] + 1)
                    positions += 1
            start = end
            document += 1
    return words[:kept], bounds[:positions]


@njit(inline="always")
def interval_at(offsets: np.ndarray, position: int) -> int:
    """Return i such that `offsets[i] <= position < offsets[i + 1]`. `np.searchsorted` is slow to compile."""
    low, high = 0, len(offsets) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offsets[middle] <= position else (low, middle)
    return low
