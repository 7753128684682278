"""The training tokens on the device: the whole stream if it fits, and otherwise one batch at a time.

On the device, the first token of a document is stored as ~id, so that a kernel needs no table of documents.
One more such marker follows the last document.

Shapes: S spans.
"""

from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

from firth.core.devices import send
from firth.corpus.streams import Stream
from firth.fast.word2vec.splitmix import random_pair
from firth.fast.word2vec.windows import interval_at
from firth.word2vec.data import SpanBatch
from firth.word2vec.windows import WindowSampler

_SHARE_OF_FREE_MEMORY, _TOKENS_AT_ONCE = 0.5, 1 << 24


class Placed(NamedTuple):
    """With `start, stop, shift = span_S3[s]`, the token at position p of span s is `tokens[p + shift]`."""

    tokens: Tensor
    span_S3: Tensor
    longest: int


class DeviceTokens:
    def __init__(self, sampler: WindowSampler, device: torch.device, resident: Stream | None = None) -> None:
        """Copy the `resident` stream to the device if there is room. Other streams are sent batch by batch."""
        self.sampler, self.device = sampler, device
        self.resident = resident if resident is not None and _fits(resident, device) else None
        if self.resident is not None:
            size = len(self.resident) + 1
            self.tokens = torch.empty(size, dtype=torch.int32, device=device)
            for first in range(0, size, _TOKENS_AT_ONCE):
                stop = min(first + _TOKENS_AT_ONCE, size)
                marked = _marked(self.resident.ids, self.resident.offsets, np.array([[first, stop]]))
                self.tokens[first:stop] = torch.from_numpy(marked)

    def place(self, batch: SpanBatch) -> Placed:
        ids, offsets, spans = batch.stream.ids, batch.stream.offsets, batch.spans
        if batch.stream is self.resident:
            tokens, shift_S = self.tokens, np.zeros(len(spans), np.int64)
        else:
            piece_S2 = _widened(ids, offsets, spans, self.sampler.thresholds, self.sampler.window, batch.key)
            tokens = self._send(_marked(ids, offsets, piece_S2))
            shift_S = np.diff(piece_S2)[:, 0].cumsum() - piece_S2[:, 1]
        return Placed(tokens, self._send(np.c_[spans, shift_S]), max(int(np.diff(spans).max()), 1))

    def _send(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return send(tensor.pin_memory() if self.device.type == "cuda" else tensor, self.device)


def _fits(stream: Stream, device: torch.device) -> bool:
    free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else np.inf
    return 4 * len(stream) < _SHARE_OF_FREE_MEMORY * free_bytes


@njit(nogil=True, cache=True)
def _widened(
    ids: np.ndarray, offsets: np.ndarray, spans: np.ndarray, thresholds: np.ndarray, window: int, key: int
) -> np.ndarray:
    """Widen each span to cover every token that its windows can reach, and one more."""
    pieces = np.empty((len(spans), 2), np.int64)
    for row in range(len(spans)):
        start, stop = spans[row, 0], spans[row, 1]
        first, last = offsets[interval_at(offsets, start)], offsets[interval_at(offsets, stop - 1) + 1]
        before = after = 0
        while start > first and before < window:
            start -= 1
            before += random_pair(key, start)[0] < thresholds[ids[start]]
        while stop < last and after < window:
            after += random_pair(key, stop)[0] < thresholds[ids[stop]]
            stop += 1
        pieces[row, 0], pieces[row, 1] = start, stop + 1
    return pieces


@njit(nogil=True, cache=True)
def _marked(ids: np.ndarray, offsets: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Concatenate the tokens of each (start, stop), and mark the first token of each document."""
    tokens, filled = np.empty((pieces[:, 1] - pieces[:, 0]).sum(), np.int32), 0
    for row in range(len(pieces)):
        document = interval_at(offsets, pieces[row, 0])
        document += offsets[document] < pieces[row, 0]
        for position in range(pieces[row, 0], pieces[row, 1]):
            token, starts = (
                np.int32(ids[position]) if position < len(ids) else 0,
                position == offsets[document],
            )
            tokens[filled] = ~token if starts else token
            document += starts
            filled += 1
    return tokens
