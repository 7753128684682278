"""From stretches of the token store to windows, for both engines.

A word with frequency f is kept with probability sqrt(t / f) + t / f. That is word2vec.c's formula, not the
paper's. Each kept word is then the centre of a window that reaches over 1 to l kept words on each side,
and never out of its document.

Both draws depend on a key and the token's position alone, and windows reach beyond their stretch. So how the
store is divided among rows, steps and threads changes no window.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from firth.core.devices import send
from firth.corpus.store import Stream
from firth.word2vec.splitmix import random_pair

_GROUPS = 5


class Windows(NamedTuple):
    """With `start, centre, stop = bounds[p]`, window p is `words[start:stop]`: two words or more."""

    words: np.ndarray
    bounds: np.ndarray

    @property
    def centres(self) -> np.ndarray:
        return self.words[self.bounds[:, 1]]

    @property
    def pairs(self) -> int:
        return int((self.bounds[:, 2] - self.bounds[:, 0]).sum()) - len(self.bounds)


class PaddedWindows(NamedTuple):
    """The same for PyTorch: B centres, each with W places for the words around it.

    A place that is not `present` repeats the centre. `key_B` keys each window's noise.
    """

    centre_B: Tensor
    context_BW: Tensor
    present_BW: Tensor
    key_B: Tensor

    @classmethod
    def on(
        cls, device: torch.device, windows: Windows, reach: int, key: int, share: slice = slice(0, None)
    ) -> "PaddedWindows":
        arrays = windows.words, windows.bounds[share]
        words, bounds = (send(torch.from_numpy(array), device).long() for array in arrays)
        start_B1, centre_B1, stop_B1 = bounds.split(1, 1)
        offset_W = torch.arange(-reach, reach, device=device)
        place_BW = centre_B1 + offset_W + (offset_W >= 0)
        present_BW = (start_B1 <= place_BW) & (place_BW < stop_B1)
        key_B = (key >> 1) + share.start + torch.arange(len(bounds), device=device)
        return cls(words[centre_B1[:, 0]], words[place_BW.where(present_BW, centre_B1)], present_BW, key_B)

    def by_reach(self) -> Iterator["PaddedWindows"]:
        """In a few groups, each with less padding: about half of all the places are empty. It waits for a GPU."""
        middle = self.present_BW.shape[1] // 2
        reach_B = torch.maximum(*(side.sum(1) for side in self.present_BW.split(middle, 1)))
        for shortest, longest in pairwise(np.unique(np.linspace(0, middle, _GROUPS + 1).astype(int))):
            (row_B,) = ((shortest < reach_B) & (reach_B <= longest)).nonzero().T
            places = slice(middle - longest, middle + longest)
            yield PaddedWindows(
                self.centre_B[row_B],
                self.context_BW[row_B, places],
                self.present_BW[row_B, places],
                self.key_B[row_B],
            )


class WindowSampler:
    """`ids` is the number of ids in the store. Those that have no count here are dropped."""

    def __init__(self, counts_V: np.ndarray, ids: int, window: int, subsample: float) -> None:
        self.window = window
        ratio_V = subsample * counts_V.sum() / np.maximum(counts_V, 1)
        self.keep_V = np.minimum(np.sqrt(ratio_V) + ratio_V, 1) if subsample else np.ones(len(counts_V))
        self.thresholds = np.zeros(ids, np.uint32)
        self.thresholds[: len(counts_V)] = self.keep_V * (2**32 - 1)

    def __call__(self, stream: Stream, spans: np.ndarray, key: int) -> Windows:
        """The windows whose centres lie in the given (start, stop) stretches."""
        return Windows(*_cut(stream.ids, stream.offsets, spans, self.thresholds, self.window, key))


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
            # One document's part of the stretch, with up to `window` kept words on each side.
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
                kept += chance < thresholds[ids[position]]  # no branch: it could not be predicted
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
    """A plain bisection, since np.searchsorted takes seconds to compile."""
    low, high = 0, len(offsets) - 1
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if offsets[middle] <= position else (low, middle)
    return low
