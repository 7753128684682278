"""Finds held-out documents that also occur in the training split. Shapes: D documents."""

import numpy as np

from firth.corpus.streams import Stream

_DOCUMENTS_AT_ONCE = 1 << 20


def count_repeated(held_out: Stream, train: Stream) -> int:
    """Return the number of held-out documents that are identical to a training document."""
    if not len(held_out):
        return 0
    key_D, found = _keys(held_out.ids, held_out.offsets), set()
    documents = [_document(held_out, number) for number in range(len(key_D))]
    wanted = set(documents)
    for first in range(0, len(train.offsets) - 1, _DOCUMENTS_AT_ONCE):
        candidate_D = np.isin(_keys(train.ids, train.offsets[first : first + _DOCUMENTS_AT_ONCE + 1]), key_D)
        numbers = first + np.flatnonzero(candidate_D)
        found |= wanted.intersection(_document(train, number) for number in numbers.tolist())
    return sum(document in found for document in documents)


def _keys(ids: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Hash the length and five tokens of each document, so that few documents have to be compared in full."""
    key_D = length_D = np.diff(offsets)
    for quarter in range(5):
        key_D = key_D * 1_000_003 + ids[offsets[:-1] + (length_D - 1) * quarter // 4]
    return key_D


def _document(stream: Stream, number: int) -> bytes:
    return stream.ids[stream.offsets[number] : stream.offsets[number + 1]].tobytes()
