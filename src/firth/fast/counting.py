"""`corpus.counting.number_words`, for a tokenizer whose words never span a space.

Threads cut batches of text at spaces, in compiled code, and find each batch's distinct chunks. Only those go
through Python and the tokenizer.

Shapes: P passages with N chunks, of which U are distinct.
"""

import os
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from typing import Any, TypeVar

import numpy as np
from numba import njit

from firth.corpus.counting import Numbers, Words
from firth.corpus.passages import Passage
from firth.corpus.ready import ReadyTokens, shown
from firth.corpus.store import batches

T = TypeVar("T")
_REMEMBERED_CHUNKS, _FEW_SLOTS = 500_000, 1 << 18


def number_words(
    passages: Iterable[tuple[str, Passage]], tokenizer: Words, numbers: Numbers
) -> Iterator[Any]:
    """Batches, each with its split, the numbers of its words, and the length of each passage."""

    def cut(batch: list[Passage]) -> tuple[list[str], np.ndarray, np.ndarray]:
        if _is_ready(batch[0]):
            return _cut_at_spaces([passage.text.hidden for passage in batch])  # type: ignore[attr-defined]
        return _cut_at_spaces([passage.text for passage in batch])

    splitters = {False: tokenizer.split, True: lambda chunk: [tokenizer.ready_word(shown(chunk))]}
    known = {ready: _Spellings(split, numbers) for ready, split in splitters.items()}
    alike = ((split, list(run)) for split, batch in batches(passages) for _, run in groupby(batch, _is_ready))
    for (split, batch), (chunks_U, chunk_N, ends_P) in _in_threads(cut, alike):
        spellings = known[ready := _is_ready(batch[0])]
        row_U = np.fromiter(map(spellings.__getitem__, chunks_U), np.int32, len(chunks_U))
        yield (
            split,
            batch,
            *_expand(np.array(spellings.words), np.array(spellings.starts), row_U[chunk_N], ends_P),
        )
        if len(spellings) > _REMEMBERED_CHUNKS or spellings.characters > 16 * _REMEMBERED_CHUNKS:
            known[ready] = _Spellings(spellings.split, numbers)


def _is_ready(passage: Passage) -> bool:
    return isinstance(passage.text, ReadyTokens)


class _Spellings(dict[str, int]):
    """A chunk's row r. The numbers of its words are `words[starts[r] : starts[r + 1]]`."""

    def __init__(self, split: Callable[[str], list[str]], numbers: Numbers) -> None:
        self.split, self.number = split, numbers.__getitem__
        self.words, self.starts, self.characters = array("i"), array("q", [0]), 0

    def __missing__(self, chunk: str) -> int:
        self.words.extend(map(self.number, self.split(chunk)))
        self.starts.append(len(self.words))
        self.characters += len(chunk)
        self[chunk] = row = len(self)
        return row


def _in_threads(work: Callable[[list[Passage]], T], items: Iterable[Any]) -> Iterator[tuple[Any, T]]:
    """Each batch with its result, in order. Only a few are in memory at once."""
    threads = min(os.cpu_count() or 1, 4)  # more would only wait for the one that reads
    waiting: deque[Any] = deque()
    with ThreadPoolExecutor(threads, "firth") as pool:
        for item in chain(items, [None]):
            if item:
                waiting.append((item, pool.submit(work, item[1])))
            while len(waiting) > (threads if item else 0):
                done, future = waiting.popleft()
                yield done, future.result()


def _cut_at_spaces(batch: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    text = "\n".join([passage.replace("\n", " ") for passage in batch]) + "\n"
    data = np.frombuffer(text.encode(), np.uint8)
    # A small table stays in the cache. The large one has room for a chunk in every two bytes.
    found = _distinct_chunks(data, len(batch), _FEW_SLOTS) or _distinct_chunks(
        data, len(batch), 1 << len(data).bit_length()
    )
    distinct, chunk_N, ends_P = found
    return distinct.tobytes().decode().split(" ")[:-1], chunk_N, ends_P


@njit(nogil=True, cache=True)
def _distinct_chunks(text: np.ndarray, passages: int, slots: int) -> Any:
    """The distinct chunks with a space after each, the number of each chunk, and where each passage ends.

    None if they fill more than half of the slots.
    """
    table = np.zeros(slots, np.int32)  # open addressing: a chunk's number, plus 1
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
    """From chunks as rows of `_Spellings` to word numbers, with each passage's length."""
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
