"""A kernel for `corpus.counting.number_words`, for tokenizers whose words never contain a space.

Compiled code cuts a batch of text into chunks at the spaces, and finds the distinct ones. Only those go through
Python and the tokenizer.

Shapes: P passages with N chunks, of which U are distinct, and S of those a single plain word.
"""

from array import array
from collections.abc import Callable, Sequence
from itertools import compress, groupby
from typing import Any

import numpy as np
from numba import njit

from firth.corpus.counting import Numbers, Words
from firth.corpus.ready import ReadyTokens, shown

_REMEMBERED_CHUNKS, _FEW_SLOTS = 500_000, 1 << 18


def number_words(texts: Sequence[Any], tokenizer: Words, numbers: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """Compute `corpus.counting.number_words`."""
    if ReadyTokens not in set(map(type, texts)):
        return _number(texts, False, tokenizer.split, numbers)
    parts = [
        _number(
            [text.hidden for text in run], True, lambda chunk: [tokenizer.ready_word(shown(chunk))], numbers
        )
        if kind is ReadyTokens
        else _number(list(run), False, tokenizer.split, numbers)
        for kind, run in groupby(texts, type)
    ]
    ids, lengths = zip(*parts, strict=True)
    return np.concatenate(ids), np.concatenate(lengths)


def _number(
    texts: Sequence[str], ready: bool, split: Callable[[str], list[str]], numbers: Numbers
) -> tuple[np.ndarray, np.ndarray]:
    chunks_U, chunk_N, ends_P = _cut_at_spaces(texts)
    # A chunk of ASCII letters and digits is one word, so one call of the tokenizer serves all such chunks.
    plain_U = np.fromiter(map(str.isalnum, chunks_U), bool) & np.fromiter(map(str.isascii, chunks_U), bool)
    plain_U &= not ready
    number_S = numbers.of(split(" ".join(compress(chunks_U, plain_U.tolist()))) if plain_U.any() else [])
    spellings = numbers.memo.get(ready)
    if spellings is None or max(len(spellings), spellings.characters // 16) > _REMEMBERED_CHUNKS:
        spellings = numbers.memo[ready] = _Spellings(split)
    row_U = plain_U.cumsum(dtype=np.int32) - 1
    others = compress(chunks_U, (~plain_U).tolist())
    row_U[~plain_U] = len(number_S) + np.fromiter(map(spellings.__getitem__, others), np.int32)
    words = np.concatenate([number_S, spellings.numbered(numbers)])
    starts = np.append(np.arange(len(number_S)), len(number_S) + np.array(spellings.starts))
    return _expand(words, starts, row_U.take(chunk_N), ends_P)


class _Spellings(dict[str, int]):
    """Maps a chunk to a row r, such that the chunk's words are those from `starts[r]` up to `starts[r + 1]`."""

    def __init__(self, split: Callable[[str], list[str]]) -> None:
        self.split, self.starts, self.characters = split, array("q", [0]), 0
        self._numbered, self._waiting = np.empty(0, np.int32), list[str]()

    def __missing__(self, chunk: str) -> int:
        self._waiting += self.split(chunk)
        self.starts.append(len(self._numbered) + len(self._waiting))
        self.characters += len(chunk)
        self[chunk] = row = len(self)
        return row

    def numbered(self, numbers: Numbers) -> np.ndarray:
        """Return the numbers of the words of all the rows."""
        self._numbered, self._waiting = np.append(self._numbered, numbers.of(self._waiting)), []
        return self._numbered


def _cut_at_spaces(texts: Sequence[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    data = np.frombuffer("\n".join([*texts, ""]).encode(), np.uint8)
    if np.count_nonzero(data == ord("\n")) > len(texts):
        return _cut_at_spaces([text.replace("\n", " ") for text in texts])
    found = _distinct_chunks(data, len(texts), _FEW_SLOTS)  # a small table stays in the cache
    if found is None:  # this larger table has room for a chunk in every two bytes
        found = _distinct_chunks(data, len(texts), 1 << len(data).bit_length())
    distinct, chunk_N, ends_P = found
    return distinct.tobytes().decode().split(" ")[:-1], chunk_N, ends_P


@njit(nogil=True, cache=True)
def _distinct_chunks(text: np.ndarray, passages: int, slots: int) -> Any:
    """Return the distinct chunks, each followed by a space; each chunk's number; and each passage's end.

    Return None if the distinct chunks fill more than half of the hash table's `slots`.
    """
    table = np.zeros(slots, np.int32)  # a hash table with open addressing; it holds a chunk's number plus 1
    distinct, start_U = np.empty(len(text), np.uint8), np.zeros(len(text) // 2 + 2, np.int32)
    chunk_N, ends_P = np.empty(len(text) // 2 + 1, np.int32), np.empty(passages, np.int64)
    chunks = known = passage = first = 0
    code = np.uint64(0)
    for at in range(len(text)):
        if text[at] != 32 and text[at] != 10:
            code = (code + np.uint64(text[at])) * np.uint64(0x9E3779B97F4A7C15)
            continue
        if at > first:
            slot = np.int64(code >> np.uint64(33)) & (slots - 1)
            while table[slot]:
                shift, byte = start_U[table[slot] - 1] - first, first
                while byte < at and distinct[byte + shift] == text[byte]:
                    byte += 1
                if byte == at and distinct[byte + shift] == 32:
                    break
                slot = (slot + 1) & (slots - 1)
            if not table[slot]:
                for copied in range(at - first):
                    distinct[start_U[known] + copied] = text[first + copied]
                start_U[known + 1] = start_U[known] + at - first + 1
                distinct[start_U[known + 1] - 1] = 32
                known += 1
                table[slot] = known
                if 2 * known > slots:
                    return None
            chunk_N[chunks] = table[slot] - 1
            chunks += 1
        if text[at] == 10:
            ends_P[passage] = chunks
            passage += 1
        first, code = at + 1, np.uint64(0)
    return distinct[: start_U[known]], chunk_N[:chunks], ends_P


@njit(nogil=True, cache=True)
def _expand(
    words: np.ndarray, starts: np.ndarray, chunk_N: np.ndarray, ends_P: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert chunks, given as rows of `_Spellings`, to word numbers. Also return each passage's length."""
    total = 0
    for chunk in chunk_N:
        total += starts[chunk + 1] - starts[chunk]
    ids, lengths_P = np.empty(total, np.int32), np.empty(len(ends_P), np.int64)
    filled = at = 0
    for passage in range(len(ends_P)):
        before = filled
        while at < ends_P[passage]:
            for word in range(starts[chunk_N[at]], starts[chunk_N[at] + 1]):
                ids[filled] = words[word]
                filled += 1
            at += 1
        lengths_P[passage] = filled - before
    return ids, lengths_P
