"""A corpus as word ids, in one pass.

Threads cut batches of text at spaces, in compiled code, and find each batch's distinct chunks. Only those go
through Python and the tokenizer. Words are numbered as they first appear, and the files are renumbered once all
the counts are known. So the counts are exact, and memory grows only with the number of distinct words.

Shapes: P passages with N chunks, of which U are distinct.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numba import njit

from firth.core.errors import FirthError
from firth.corpus.passages import Passage
from firth.corpus.phrases import find_phrases, join_phrases
from firth.corpus.splits import SPLITS
from firth.corpus.store import batches, blocks_of, count_ids, mapped, open_stream, stream_writers

if TYPE_CHECKING:
    from firth.corpus.words import WordLevelTokenizer

T = TypeVar("T")

MOST_WORDS = 50_000_000  # distinct ones, which take about 150 bytes each
_REMEMBERED_CHUNKS, _LONGEST_REMEMBERED = 500_000, 64


def write_words(
    folder: Path, passages: Iterable[tuple[str, Passage]], tokenizer: "WordLevelTokenizer"
) -> None:
    """Fit the tokenizer, and write each split's ids and offsets."""
    numbers = _Numbers()
    spellings = _Spellings(tokenizer.split, numbers)
    cut = _cut_at_spaces if tokenizer.splits_at_spaces else _leave_whole
    with stream_writers(folder) as writers:
        for (split, batch), (chunks_U, chunk_N, ends_P) in _in_threads(cut, batches(passages)):
            words_U = list(map(spellings.__getitem__, chunks_U))
            starts_U = np.cumsum([0, *map(len, words_U)])
            ids, lengths_P = _expand(
                np.fromiter(chain.from_iterable(words_U), np.int32), starts_U, chunk_N, ends_P
            )
            writers[split].add(batch, ids, lengths_P)

    words, counts = list(numbers), count_ids(folder, len(numbers))
    if tokenizer.phrases is not None or tokenizer.pairs:
        found = find_phrases(open_stream(folder, "train"), counts, tokenizer.min_count, tokenizer.phrases)
        tokenizer.pairs |= {(words[first], words[second]) for first, second in found}
        known = sorted(pair for pair in tokenizer.pairs if pair[0] in numbers and pair[1] in numbers)
        joined = {(numbers[first], numbers[second]): numbers[f"{first}_{second}"] for first, second in known}
        for split in SPLITS:
            join_phrases(folder / f"{split}.ids", folder / f"{split}.offsets", joined)
        words, counts = list(numbers), count_ids(folder, len(numbers))

    tokenizer.choose_words(words, counts)
    final = np.array(tokenizer.ids_of(words), np.int32)
    for split in SPLITS:
        for block in blocks_of(mapped(folder / f"{split}.ids", np.int32, "r+")):
            block[:] = final[block]


class _Numbers(dict[str, int]):
    def __missing__(self, word: str) -> int:
        if len(self) >= MOST_WORDS:
            raise FirthError(
                f"The corpus has more than {MOST_WORDS:,} distinct words. Check that it is text, "
                "and that the tokenizer suits it, or use tokenizer=unigram."
            )
        self[word] = number = len(self)
        return number


class _Spellings(dict[str, tuple[int, ...]]):
    """The numbers of the words in a chunk."""

    def __init__(self, split: Callable[[str], list[str]], numbers: _Numbers) -> None:
        self.split, self.numbers = split, numbers

    def __missing__(self, chunk: str) -> tuple[int, ...]:
        words = tuple(map(self.numbers.__getitem__, self.split(chunk)))
        if len(self) >= _REMEMBERED_CHUNKS:
            self.clear()
        if len(chunk) <= _LONGEST_REMEMBERED:
            self[chunk] = words
        return words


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


def _leave_whole(batch: list[Passage]) -> tuple[list[str], np.ndarray, np.ndarray]:
    return (
        [passage.text for passage in batch],
        np.arange(len(batch), dtype=np.int32),
        1 + np.arange(len(batch)),
    )


def _cut_at_spaces(batch: list[Passage]) -> tuple[list[str], np.ndarray, np.ndarray]:
    text = "\n".join([passage.text.replace("\n", " ") for passage in batch]) + "\n"
    distinct, chunk_N, ends_P = _distinct_chunks(np.frombuffer(text.encode(), np.uint8), len(batch))
    return distinct.tobytes().decode().split(" ")[:-1], chunk_N, ends_P


@njit(nogil=True, cache=True)
def _distinct_chunks(text: np.ndarray, passages: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct chunks with a space after each, the number of each chunk, and where each passage ends."""
    slots = 1024
    while slots < len(text) * 0.6:  # there is at most a chunk for every two bytes
        slots *= 2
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
            slot = _slot(table, code, text[first:at], distinct, start_U)
            if not table[slot]:
                for byte in range(first, at):
                    distinct[start_U[known] + byte - first] = text[byte]
                start_U[known + 1] = start_U[known] + at - first + 1
                distinct[start_U[known + 1] - 1] = 32
                known += 1
                table[slot] = known
            chunk_N[chunks] = table[slot] - 1
            chunks += 1
        if text[at] == 10:
            ends_P[passage] = chunks
            passage += 1
        first, code = at + 1, np.uint64(0)
    return distinct[: start_U[known]], chunk_N[:chunks], ends_P


@njit(nogil=True, cache=True)
def _slot(table: np.ndarray, code: Any, chunk: np.ndarray, distinct: np.ndarray, start_U: np.ndarray) -> int:
    """Where the chunk is in the table, or else where it goes."""
    slot = np.int64(code >> np.uint64(33)) & (len(table) - 1)
    while table[slot]:
        start = start_U[table[slot] - 1]
        same = start_U[table[slot]] - start == len(chunk) + 1
        for byte in range(len(chunk) * same):
            same &= distinct[start + byte] == chunk[byte]
        if same:
            break
        slot = (slot + 1) & (len(table) - 1)
    return int(slot)


@njit(nogil=True, cache=True)
def _expand(
    words: np.ndarray, starts_U: np.ndarray, chunk_N: np.ndarray, ends_P: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Chunk u stands for `words[starts_U[u] : starts_U[u + 1]]`. Returns the ids, and each passage's length."""
    total = 0
    for chunk in chunk_N:
        total += starts_U[chunk + 1] - starts_U[chunk]
    ids, lengths_P = np.empty(total, np.int32), np.empty(len(ends_P), np.int64)
    filled = at = 0
    for passage in range(len(ends_P)):
        before = filled
        while at < ends_P[passage]:
            for word in range(starts_U[chunk_N[at]], starts_U[chunk_N[at] + 1]):
                ids[filled] = words[word]
                filled += 1
            at += 1
        lengths_P[passage] = filled - before
    return ids, lengths_P
