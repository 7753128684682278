"""A corpus as word ids, in one pass.

Threads cut batches of text at spaces, in compiled code, and find each batch's distinct chunks. Only those go
through Python and the tokenizer. Words are numbered as they first appear, and the files are renumbered once all
the counts are known. So the counts are exact, and memory grows only with the number of distinct words.

Shapes: P passages with N chunks, of which U are distinct.
"""

import gc
import os
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
from numba import njit

from firth.core.errors import FirthError
from firth.corpus.passages import Passage
from firth.corpus.phrases import find_phrases, join_phrases
from firth.corpus.rare_words import train_on_rare_words
from firth.corpus.ready import ReadyTokens, shown
from firth.corpus.splits import SPLITS
from firth.corpus.store import batches, blocks_of, count_ids, mapped, open_stream, stream_writers

T = TypeVar("T")

MOST_WORDS = 50_000_000  # distinct ones, which take about 150 bytes each
_REMEMBERED_CHUNKS, _FEW_SLOTS = 500_000, 1 << 18


class Words(Protocol):
    """What counting needs of a tokenizer whose tokens are words."""

    min_count: int
    max_words: int | None
    phrases: float | None
    pairs: set[tuple[str, str]]

    @property
    def splits_at_spaces(self) -> bool: ...
    def split(self, text: str) -> list[str]: ...
    def ready_word(self, token: str) -> str: ...
    def choose_words(self, words: Sequence[str], counts: np.ndarray) -> None: ...
    def ids_of(self, words: Iterable[str]) -> list[int]: ...


@contextmanager
def _uncollected() -> Iterator[None]:
    """Millions of small tuples, none in a cycle, would keep Python's collector busy for a third of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_uncollected()
def write_words(
    folder: Path, passages: Iterable[tuple[str, Passage]], tokenizer: Words, counted: Sequence[str] = ()
) -> None:
    """Fit the tokenizer, and write each split's ids and offsets.

    The words of the held-out splits that are `counted` count towards `min_count`.
    """
    numbers = _Numbers()
    with stream_writers(folder) as writers:
        for split, batch, ids, lengths_P in _numbered(passages, tokenizer, numbers):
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

    if counted:
        train_on_rare_words(folder, counted, counts, tokenizer.min_count, tokenizer.max_words)
        counts = count_ids(folder, len(numbers))
    tokenizer.choose_words(words, counts)
    final = np.array(tokenizer.ids_of(words), np.int32)
    for split in SPLITS:
        for block in blocks_of(mapped(folder / f"{split}.ids", np.int32, "r+")):
            block[:] = final[block]


def _numbered(
    passages: Iterable[tuple[str, Passage]], tokenizer: Words, numbers: "_Numbers"
) -> Iterator[Any]:
    """Batches, each with its split, the numbers of its words, and the length of each passage."""

    def cut(batch: list[Passage]) -> tuple[list[str], np.ndarray, np.ndarray]:
        if _is_ready(batch[0]):
            return _cut_at_spaces([passage.text.hidden for passage in batch])  # type: ignore[attr-defined]
        texts = [passage.text for passage in batch]
        return _cut_at_spaces(texts) if tokenizer.splits_at_spaces else _leave_whole(texts)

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


class _Numbers(dict[str, int]):
    def __missing__(self, word: str) -> int:
        if len(self) >= MOST_WORDS:
            raise FirthError(
                f"The corpus has more than {MOST_WORDS:,} distinct words. Check that it is text, "
                "and that the tokenizer suits it, or use tokenizer=unigram."
            )
        self[word] = number = len(self)
        return number


class _Spellings(dict[str, int]):
    """A chunk's row r. The numbers of its words are `words[starts[r] : starts[r + 1]]`."""

    def __init__(self, split: Callable[[str], list[str]], numbers: _Numbers) -> None:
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


def _leave_whole(batch: list[str]) -> tuple[list[str], np.ndarray, np.ndarray]:
    return batch, np.arange(len(batch), dtype=np.int32), 1 + np.arange(len(batch))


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
