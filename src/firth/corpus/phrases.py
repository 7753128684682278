"""Phrase detection (Mikolov et al. 2013). In a text of N words, the pair "a b" becomes the word a_b if

    (count(a b) - min_count) N / (count(a) count(b)) > threshold

Pairs are joined from left to right, and never across documents. A pair is encoded as the integer a * 2^32 + b.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from firth.corpus.store import mapped
from firth.corpus.streams import Stream

_PAIRS_AT_ONCE, _IDS_AT_ONCE = 1 << 24, 1 << 20


def find_phrases(
    streams: list[Stream], counts: np.ndarray, min_count: int, threshold: float
) -> list[list[int]]:
    """Return the pairs of ids that are phrases. Counts are exact, and several passes bound the memory."""
    tokens = sum(map(len, streams))
    # The score is below N / count(a), so the most frequent words are in no phrase.
    possible = (counts > min_count) & (counts * threshold < tokens)
    turn = np.where(possible, np.cumsum(counts * possible) // _PAIRS_AT_ONCE, -1)  # each first word's pass
    found: list[list[int]] = []
    for own in np.unique(turn[possible]):
        blocks = (key_N[key_N >= 0] for stream in streams for _, key_N, _ in _pairs(stream))
        wanted = [key_N[(turn[key_N >> 32] == own) & (turn[key_N & 0xFFFFFFFF] >= 0)] for key_N in blocks]
        keys, together = np.unique(np.concatenate(wanted), return_counts=True)
        first, second = keys >> 32, keys & 0xFFFFFFFF
        good = (together - min_count) * float(tokens) / counts[first] / counts[second] > threshold
        found += np.stack([first, second], 1)[good].tolist()
    return found


def join_phrases(ids: Path, offsets: Path, joined: dict[tuple[int, int], int]) -> None:
    """Rewrite the two files of a stream in place, replacing each pair in `joined` with its id."""
    if not (joined and ids.stat().st_size):
        return
    keys, values = np.array(sorted((first << 32 | second, own) for (first, second), own in joined.items())).T
    stream = Stream(mapped(ids, np.int32, "r+"), mapped(offsets, np.int64, "r+"))
    written, first_is_taken = 0, False
    for start, key_N, ends in _pairs(stream):
        place_N, at_N = np.arange(len(key_N)), np.searchsorted(keys, key_N).clip(max=len(keys) - 1)
        found_N = keys[at_N] == key_N
        found_N[0] &= not first_is_taken
        # In a run of overlapping pairs, every second one is joined.
        joins_N = found_N & ((place_N - np.maximum.accumulate((place_N + 1) * ~found_N)) % 2 == 0)
        kept_N, first_is_taken = ~np.append(first_is_taken, joins_N[:-1]), joins_N[-1]
        new = np.where(joins_N, values[at_N], stream.ids[start : start + len(key_N)])[kept_N]
        stream.offsets[ends] = written + kept_N.cumsum()[stream.offsets[ends] - 1 - start]
        stream.ids[written : written + len(new)] = new
        written += len(new)
    del stream  # a file cannot be truncated while it is mapped
    os.truncate(ids, 4 * written)


def _pairs(stream: Stream) -> Iterator[tuple[int, np.ndarray, slice]]:
    """Yield each block's start, the pair that each token begins (or -1), and the offsets that end in the block."""
    for start in range(0, len(stream), _IDS_AT_ONCE):
        ids = stream.ids[start : start + _IDS_AT_ONCE + 1].astype(np.int64)
        key_N = np.append(ids[:-1] << 32 | ids[1:], -1)[:_IDS_AT_ONCE]
        ends = slice(*np.searchsorted(stream.offsets, [start, start + len(key_N)], "right"))
        key_N[stream.offsets[ends] - 1 - start] = -1
        yield start, key_N, ends
