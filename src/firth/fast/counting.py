"""A kernel for `corpus.counting.number_words`, for tokenizers whose words never contain a space.

Threads split batches of text into chunks at the spaces, in compiled code, and find each batch's distinct chunks.
Only the distinct chunks go through Python and the tokenizer.

Threads cut batches of text at spaces, in compiled code, and find each batch's distinct chunks. Only those go
through Python and the tokenizer.

Shapes: P passages with N chunks, of which U are distinct.
"""

import os
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Any

import numpy as np
from numba import njit

from firth.corpus.counting import Numbers, Words
from firth.corpus.passages import Passage
from firth.corpus.ready import ReadyTokens, shown
from firth.corpus.store import batches

_REMEMBERED_CHUNKS, _FEW_SLOTS = 500_000, 1 << 18


def number_words(
    passages: Iterable[tuple[str, Passage]], tokenizer: Words, numbers: Numbers
) -> Iterator[Any]:
    """Yield each batch's split, its passages, the numbers of its words, and the length of each passage."""
    splitters = {False: tokenizer.split, True: lambda chunk: [tokenizer.ready_word(shown(chunk))]}
    known = {ready: _Spellings(split, numbers) for ready, split in splitters.items()}
    alike = ((split, list(run)) for split, batch in batches(passages) for _, run in groupby(batch, _is_ready))
    for (split, batch), (chunks_U, chunk_N, ends_P) in _cut_in_threads(alike):
        spellings = known[ready := _is_ready(batch[0])]
        row_U = np.fromiter(map(spellings.__getitem__, chunks_U), np.int32, len(chunks_U))
        words, starts = np.array(spellings.words), np.array(spellings.starts)
        yield split, batch, *_expand(words, starts, row_U[chunk_N], ends_P)
        if len(spellings) > _REMEMBERED_CHUNKS or spellings.characters > 16 * _REMEMBERED_CHUNKS:
            known[ready] = _Spellings(spellings.split, numbers)


def _is_ready(passage: Passage) -> bool:
    return isinstance(passage.text, ReadyTokens)


class _Spellings(dict[str, int]):
    """Maps a chunk to a row r, such that the chunk's word numbers are `words[starts[r] : starts[r + 1]]`."""

    def __init__(self, split: Callable[[str], list[str]], numbers: Numbers) -> None:
        self.split, self.number = split, numbers.__getitem__
        self.words, self.starts, self.characters = array("i"), array("q", [0]), 0

    def __missing__(self, chunk: str) -> int:
        self.words.extend(map(self.number, self.split(chunk)))
        self.starts.append(len(self.words))
        self.characters += len(chunk)
        self[chunk] = row = len(self)
        return row


def _cut_in_threads(items: Iterable[tuple[str, list[Passage]]]) -> Iterator[Any]:
    """Yield each item with the chunks of its passages, in order. Only a few items are in memory at once."""
    threads = min(os.cpu_count() or 1, 4)  # more threads would only wait for the reader
    waiting: deque[Any] = deque()
    with ThreadPoolExecutor(threads, "firth") as pool:
        for item in items:
            waiting.append((item, pool.submit(_cut_at_spaces, item[1])))
            if len(waiting) > threads:
                oldest, future = waiting.popleft()
                yield oldest, future.result()
        yield from ((item, future.result()) for item, future in waiting)


def _cut_at_spaces(batch: list[Passage]) -> tuple[list[str], np.ndarray, np.ndarray]:
    texts = [own.text.hidden if isinstance(own.text, ReadyTokens) else own.text for own in batch]
    data = np.frombuffer(("\n".join([text.replace("\n", " ") for text in texts]) + "\n").encode(), np.uint8)
    found = _distinct_chunks(data, len(batch), _FEW_SLOTS)  # a small table stays in the cache
    if found is None:  # this larger table has room for a chunk in every two bytes
        found = _distinct_chunks(data, len(batch), 1 << len(data).bit_length())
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
