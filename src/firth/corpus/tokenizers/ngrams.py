"""The character n-grams of words, hashed into buckets as in fastText (Bojanowski et al. 2017).

A word's n-grams are the runs of `min_n` to `max_n` characters in `<word>`, including repeats. An n-gram's bucket
is the 32-bit FNV-1a hash of its sign-extended UTF-8 bytes, modulo `buckets`.

Shapes: W words with N n-grams in all; R rows of a table, of width D.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

_FNV_START, _FNV_PRIME = 2166136261, np.uint32(16777619)
_WORDS_AT_ONCE = 4096


class NGrams(NamedTuple):
    min_n: int
    max_n: int
    buckets: int

    def of(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the buckets of the words' n-grams, concatenated, and the number of n-grams in each word."""
        starts = range(0, len(words) or 1, _WORDS_AT_ONCE)
        parts = [self._of(words[start : start + _WORDS_AT_ONCE]) for start in starts]
        bucket_N, count_W = map(np.concatenate, zip(*parts, strict=True))
        return bucket_N, count_W

    def _of(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Start one hash at each of the C characters, and extend all the hashes by one character at a time."""
        data = np.frombuffer("".join(f"<{word}>" for word in words).encode(errors="replace"), np.int8)
        first_C = np.flatnonzero(data.view(np.uint8) >> 6 != 2)
        bytes_C, length_W = np.diff(first_C, append=len(data)), np.fromiter(map(len, words), int) + 2
        word_C = np.repeat(np.arange(len(words)), length_W)
        left_C = length_W.cumsum()[word_C] - np.arange(len(first_C))  # characters, to the end of the word
        hash_C = np.full(len(first_C), _FNV_START, np.uint32)
        bucket_CN = np.full((len(first_C), min(self.max_n, length_W.max(initial=0))), -1, np.int32)
        for n in range(1, bucket_CN.shape[1] + 1):
            alive = np.flatnonzero(left_C >= n)
            for byte in range(bytes_C.max()):
                at = alive[bytes_C[alive + n - 1] > byte]
                hash_C[at] = (hash_C[at] ^ data[first_C[at + n - 1] + byte].astype(np.uint32)) * _FNV_PRIME
            if n == 1:  # a bracket alone is not an n-gram
                alive = np.flatnonzero((left_C > 1) & (left_C < length_W[word_C]))
            if n >= self.min_n:
                bucket_CN[alive, n - 1] = hash_C[alive] % self.buckets
        found_CN = bucket_CN >= 0
        return bucket_CN[found_CN], np.bincount(word_C, found_CN.sum(1), len(words)).astype(int)


class NGramTable:
    """The vectors of n-gram buckets. Row r belongs to the bucket `bucket_R[r]`, or to no bucket where that is -1.

    A bucket that has no row was never trained, and its vector is zero.
    """

    def __init__(self, ngrams: NGrams, bucket_R: np.ndarray, vectors_RD: np.ndarray) -> None:
        self.ngrams, self.bucket_R, self.vectors_RD = ngrams, bucket_R, vectors_RD

    def rows(self, bucket_N: np.ndarray) -> np.ndarray:
        """Return the row of each bucket, or -1 for a bucket that has no row."""
        order_R, sorted_R = self._sorted
        at_N = np.searchsorted(sorted_R, bucket_N).clip(max=len(order_R) - 1)
        return np.where(sorted_R[at_N] == bucket_N, order_R[at_N], -1)

    def vectors(self, bucket_N: np.ndarray) -> np.ndarray:
        row_N = self.rows(bucket_N)
        return np.where(row_N[:, None] >= 0, self.vectors_RD[row_N], 0)

    def sums(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the sum of each word's n-gram vectors, and the number of its n-grams."""
        bucket_N, count_W = self.ngrams.of(words)
        return sum_rows(self.vectors_RD, self.rows(bucket_N), count_W), count_W

    def own_vectors(self, words: Sequence[str], vectors_WD: np.ndarray) -> np.ndarray:
        """Return for each word the row that, averaged with its n-gram vectors, gives its vector in `vectors_WD`."""
        sum_WD, count_W = self.sums(words)
        return (vectors_WD * (count_W[:, None] + 1).astype(np.float32)) - sum_WD

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        order_R = np.argsort(self.bucket_R, kind="stable")
        return order_R, self.bucket_R[order_R]


def sum_rows(table_RD: np.ndarray, row_N: np.ndarray, count_W: np.ndarray) -> np.ndarray:
    """Sum the rows `row_N` in consecutive groups of `count_W`. The row -1 counts as zero."""
    sum_WD, start_W = np.zeros((len(count_W), table_RD.shape[1]), np.float32), count_W.cumsum() - count_W
    for count in np.unique(count_W[count_W > 0]):
        alike = np.flatnonzero(count_W == count)
        for words in np.array_split(alike, 1 + len(alike) * count // _WORDS_AT_ONCE):
            row_WN = row_N[start_W[words, None] + np.arange(count)]
            vectors_WND = table_RD[row_WN]
            vectors_WND[row_WN < 0] = 0
            sum_WD[words] = vectors_WND.sum(1)
    return sum_WD
