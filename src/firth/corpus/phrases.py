"""Pairs of words that go together (Mikolov et al. 2013). In a text of N words, a b becomes a_b where

    (count(a b) - min_count) N / (count(a) count(b)) > threshold

Pairs join from left to right, and never across documents. A pair is held as the integer a * 2^32 + b.
"""

import os
from pathlib import Path

import numpy as np
from numba import njit

from firth.corpus.store import Stream, mapped

_PAIRS_AT_ONCE = 1 << 24


def find_phrases(
    stream: Stream, counts: np.ndarray, min_count: int, threshold: float | None
) -> list[tuple[int, int]]:
    """The counts are exact. To bound the memory, each pass over a large corpus takes some of the first words."""
    if threshold is None:
        return []
    # The score is below N / count(a), so the most frequent words are in no phrase.
    possible = (counts > min_count) & (counts * threshold < len(stream))
    turn = np.where(possible, np.cumsum(counts * possible) // _PAIRS_AT_ONCE, -1)
    found: list[tuple[int, int]] = []
    for own in np.unique(turn[possible]):
        keys = _pairs(stream.ids, stream.offsets, turn, own, counts[turn == own].sum())
        keys, together = np.unique(keys, return_counts=True)
        first, second = keys >> 32, keys & 0xFFFFFFFF
        good = (together - min_count) * float(len(stream)) / counts[first] / counts[second] > threshold
        found += zip(first[good].tolist(), second[good].tolist(), strict=True)
    return found


def join_phrases(ids: Path, offsets: Path, joined: dict[tuple[int, int], int]) -> None:
    """Rewrite the two files of a stream, with the given id for each pair."""
    if joined and ids.stat().st_size:
        keys, values = np.array(
            sorted((first << 32 | second, own) for (first, second), own in joined.items())
        ).T
        length = _join(
            mapped(ids, np.int32, "r+"), mapped(offsets, np.int64, "r+"), keys.copy(), values.copy()
        )
        os.truncate(ids, 4 * length)


@njit(cache=True)
def _pairs(ids: np.ndarray, offsets: np.ndarray, turn: np.ndarray, own: int, most: int) -> np.ndarray:
    keys, size = np.empty(most, np.int64), 0
    for document in range(len(offsets) - 1):
        for at in range(offsets[document], offsets[document + 1] - 1):
            if turn[ids[at]] == own and turn[ids[at + 1]] >= 0:
                keys[size] = np.int64(ids[at]) << 32 | ids[at + 1]
                size += 1
    return keys[:size]


@njit(cache=True)
def _join(ids: np.ndarray, offsets: np.ndarray, keys: np.ndarray, values: np.ndarray) -> int:
    read = written = 0
    for document in range(1, len(offsets)):
        while read < offsets[document]:
            word = ids[read]
            read += 1
            if read < offsets[document]:
                key = np.int64(word) << 32 | ids[read]
                at = np.searchsorted(keys, key)
                if at < len(keys) and keys[at] == key:
                    word = values[at]
                    read += 1
            ids[written] = word
            written += 1
        offsets[document] = written
    return written
