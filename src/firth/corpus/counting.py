"""Turns a corpus into word ids in one pass.

Words are numbered as they first appear, and the files are renumbered once all the counts are known. So the counts
are exact, and memory grows only with the number of distinct words.
"""

import gc
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from firth.core.errors import FirthError
from firth.corpus.passages import SplitPassage
from firth.corpus.phrases import find_phrases, join_phrases
from firth.corpus.rare_words import train_on_rare_words
from firth.corpus.ready import ReadyTokens, shown
from firth.corpus.splits import SPLITS
from firth.corpus.store import batches, blocks_of, count_ids, mapped, open_stream, stream_writers

MOST_WORDS = 50_000_000  # the limit on distinct words, which take about 150 bytes each


class Words(Protocol):
    """The part of a word-level tokenizer's interface that counting uses."""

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
def _gc_disabled() -> Iterator[None]:
    """Disable garbage collection, which would spend a third of the time on millions of acyclic tuples."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@_gc_disabled()
def write_words(
    folder: Path,
    passages: Iterable[SplitPassage],
    tokenizer: Words,
    counted: Sequence[str] = (),
    fast: bool = True,
) -> None:
    """Fit the tokenizer and write each split. The held-out splits in `counted` count towards `min_count`."""
    numbers, number = Numbers(), number_words
    if fast and tokenizer.splits_at_spaces:
        from firth.fast import counting, guard

        if not guard.changed(sys.modules[__name__], "number_words"):
            number = counting.number_words
    with stream_writers(folder) as writers:
        for split, batch, ids, lengths_P in number(passages, tokenizer, numbers):
            writers[split].add(batch, ids, lengths_P)

    words, counts = list(numbers), count_ids(folder, len(numbers))
    if tokenizer.phrases is not None:
        found = find_phrases(open_stream(folder, "train"), counts, tokenizer.min_count, tokenizer.phrases)
        tokenizer.pairs |= {(words[first], words[second]) for first, second in found}
    if tokenizer.pairs:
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


def number_words(passages: Iterable[SplitPassage], tokenizer: Words, numbers: "Numbers") -> Iterator[Any]:
    """Yield each batch as its split, its passages, the numbers of its words and the length of each passage."""
    for split, batch in batches(passages):
        each = [
            [tokenizer.ready_word(shown(token)) for token in text.hidden.split()]
            if isinstance(text, ReadyTokens)
            else tokenizer.split(text)
            for text, _ in batch
        ]
        ids = np.fromiter(map(numbers.__getitem__, chain.from_iterable(each)), np.int32)
        yield split, batch, ids, np.array(list(map(len, each)))


class Numbers(dict[str, int]):
    """A dict that gives each new word the next number."""

    def __missing__(self, word: str) -> int:
        if len(self) >= MOST_WORDS:
            raise FirthError(
                f"The corpus has more than {MOST_WORDS:,} distinct words. Check that it is text, "
                "and that the tokenizer suits it, or use tokenizer=unigram."
            )
        self[word] = number = len(self)
        return number
