"""Numbers the words of a corpus, and chooses its vocabulary.

Words are numbered as they first appear, and are renumbered once all the counts are known. So the counts are
exact, and memory grows only with the number of distinct words.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, compress, count, product, repeat
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from firth.core.errors import FirthError
from firth.corpus.phrases import find_phrases, join_phrases
from firth.corpus.rare_words import train_on_rare_words
from firth.corpus.ready import ReadyTokens, shown
from firth.corpus.splits import SPLITS
from firth.corpus.store import count_ids, open_stream
from firth.corpus.streams import Stream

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
def gc_disabled() -> Iterator[None]:
    """Disable garbage collection, which would spend a third of the time on millions of acyclic tuples."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def word_numberer(tokenizer: Words, fast: bool) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    """Return `number_words`, or its kernel if that applies."""
    if fast and tokenizer.splits_at_spaces:
        from firth.fast import counting, guard

        if not guard.changed(sys.modules[__name__], "number_words"):
            return counting.number_words
    return number_words


def number_words(texts: Sequence[str], tokenizer: Words, numbers: "Numbers") -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of all the words in the texts, and how many words each text has."""
    each = [
        [tokenizer.ready_word(shown(token)) for token in text.hidden.split()]
        if isinstance(text, ReadyTokens)
        else tokenizer.split(text)
        for text in texts
    ]
    return numbers.of(list(chain.from_iterable(each))), np.array(list(map(len, each)))


def choose_vocabulary(
    folders: Sequence[Path], numbers: "Numbers", tokenizer: Words, counted: Sequence[tuple[Path, str]] = ()
) -> np.ndarray:
    """Fit the tokenizer on the numbered words of each source's folder, and return the id of each number.

    The held-out splits in `counted` count towards `min_count`.
    """

    def training() -> list[Stream]:
        return [open_stream(folder, "train") for folder in folders]

    words, counts = list(numbers), count_ids(training(), len(numbers))
    if tokenizer.phrases is not None:
        found = find_phrases(training(), counts, tokenizer.min_count, tokenizer.phrases)
        tokenizer.pairs |= {(words[first], words[second]) for first, second in found}
    if tokenizer.pairs:
        known = sorted(pair for pair in tokenizer.pairs if pair[0] in numbers and pair[1] in numbers)
        phrases = numbers.of([f"{first}_{second}" for first, second in known]).tolist()
        joined = {(numbers[a], numbers[b]): number for (a, b), number in zip(known, phrases, strict=True)}
        for folder, split in product(folders, SPLITS):
            join_phrases(folder / f"{split}.ids", folder / f"{split}.offsets", joined)
        words, counts = list(numbers), count_ids(training(), len(numbers))
    if counted:
        counts = counts + train_on_rare_words(counted, counts, tokenizer.min_count, tokenizer.max_words)
    tokenizer.choose_words(words, counts)
    return np.array(tokenizer.ids_of(words), np.int32)


class Numbers(dict[str, int]):
    """A dict from each word to its number, in the order in which the words first came."""

    def __init__(self) -> None:
        super().__init__()
        self.memo: dict[Any, Any] = {}  # what a kernel keeps from one batch to the next

    def of(self, words: Sequence[str]) -> np.ndarray:
        """Return the number of each word. A new word gets the next number."""
        number_N = np.fromiter(map(self.get, words, repeat(-1)), np.int32, len(words))
        new = list(compress(words, (is_new_N := number_N < 0).tolist()))
        self.update(zip(dict.fromkeys(new), count(len(self))))
        if len(self) > MOST_WORDS:
            raise FirthError(
                f"The corpus has more than {MOST_WORDS:,} distinct words. Check that it is text, "
                "and that the tokenizer suits it, or use tokenizer=unigram."
            )
        number_N[is_new_N] = np.fromiter(map(self.__getitem__, new), np.int32, len(new))
        return number_N
