"""Turns spans of the token store into windows of words.

A word with frequency f is kept with probability sqrt(t / f) + t / f. That is word2vec.c's formula, not the
paper's. Each kept word is then the centre of a window that reaches over 1 to l kept words on each side,
and never out of its document.

Both draws depend on a key and the token's position alone, and windows reach beyond their span. So how the
store is divided among rows, steps and threads changes no window.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from firth.core.devices import send
from firth.corpus.streams import Stream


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
    """Windows as tensors: B centres, each with W places for the words around it.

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
        """Send a share of the windows to a device, and pad them to `reach` places on each side."""
        arrays = windows.words, windows.bounds[share]
        words, bounds = (send(torch.from_numpy(array), device).long() for array in arrays)
        start_B1, centre_B1, stop_B1 = bounds.split(1, 1)
        offset_W = torch.arange(-reach, reach, device=device)
        place_BW = centre_B1 + offset_W + (offset_W >= 0)
        present_BW = (start_B1 <= place_BW) & (place_BW < stop_B1)
        key_B = (key >> 1) + share.start + torch.arange(len(bounds), device=device)
        return cls(words[centre_B1[:, 0]], words[place_BW.where(present_BW, centre_B1)], present_BW, key_B)


class WindowSampler:
    """Subsamples words and cuts windows. Of the store's `ids`, those that have no count are always dropped."""

    def __init__(self, counts_V: np.ndarray, ids: int, window: int, subsample: float) -> None:
        self.window = window
        ratio_V = subsample * counts_V.sum() / np.maximum(counts_V, 1)
        self.keep_V = np.minimum(np.sqrt(ratio_V) + ratio_V, 1) if subsample else np.ones(len(counts_V))
        self.thresholds = np.zeros(ids, np.uint32)
        self.thresholds[: len(counts_V)] = self.keep_V * (2**32 - 1)

    def cut(self, stream: Stream, spans: np.ndarray, key: int) -> Windows:
        """Return the windows whose centres lie in the given (start, stop) spans."""
        words: list[np.ndarray] = []
        bounds = []
        for start, stop in spans.tolist():
            margin, is_enough = self.window, False
            while not is_enough:  # widen the span until it has `window` kept words on each side
                margin *= 4
                position_N = np.arange(max(start - margin, 0), min(stop + margin, len(stream.ids)))
                chance_N, size_N = random_pairs(key, position_N)
                kept_N = chance_N < self.thresholds[stream.ids[position_N]]
                position_N, reach_N = position_N[kept_N], 1 + (size_N[kept_N] * self.window >> 32)
                first, last = np.searchsorted(position_N, [start, stop])
                is_enough = (first >= self.window or margin >= start) and (
                    len(position_N) - last >= self.window or stop + margin >= len(stream.ids)
                )
            document_N = np.searchsorted(stream.offsets, position_N, "right")
            centre_N = np.arange(len(position_N))
            start_N = np.maximum(np.searchsorted(document_N, document_N, "left"), centre_N - reach_N)
            stop_N = np.minimum(np.searchsorted(document_N, document_N, "right"), centre_N + reach_N + 1)
            bounds_P3 = np.stack([start_N, centre_N, stop_N], 1)[first:last]
            bounds.append(bounds_P3[bounds_P3[:, 2] - bounds_P3[:, 0] > 1] + sum(len(part) for part in words))
            words.append(stream.ids[position_N])
        return Windows(np.concatenate(words, dtype=np.int32), np.concatenate(bounds, dtype=np.int32))


def random_pairs(key: int, counter_N: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two uniform 32-bit integers for each counter (SplitMix64, Steele et al. 2014)."""
    z = np.uint64(key) + counter_N.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> 27)) * np.uint64(0x94D049BB133111EB)
    z ^= z >> 31
    return (z >> 32).astype(np.int64), (z & 0xFFFFFFFF).astype(np.int64)
