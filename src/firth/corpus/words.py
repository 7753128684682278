"""Tokenizers whose tokens are whole words."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path

import regex

from firth.core import checks
from firth.core.errors import FirthError
from firth.core.formats import read_json, write_json
from firth.corpus.tokenizer import Tokenizer

VOCABULARY_FILE = "vocabulary.json"


class WordLevelTokenizer(Tokenizer):
    """Words are numbered by falling count, then by string. All rarer words share the id after the last."""

    def __init__(self, min_count: int, max_words: int | None, lowercase: bool) -> None:
        self.min_count = checks.integer("tokenizer.min_count", min_count)
        self.max_words = None if max_words is None else checks.integer("tokenizer.max_words", max_words, 2)
        self.lowercase = checks.flag("tokenizer.lowercase", lowercase)
        self._set_words([])

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """The words of a text."""

    @property
    def unknown_id(self) -> int:
        return len(self.words)

    @property
    def size(self) -> int:
        return len(self.words) + 1

    def fit(self, texts: Iterable[str]) -> None:
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(self.split(text))
        words = [word for word, count in counts.items() if count >= self.min_count]
        if len(counts) < 2:
            raise FirthError(
                f"The training text has {len(counts)} distinct word(s), and training needs at least 2. "
                "Check data.path, and that the tokenizer suits the text."
            )
        if len(words) < 2:
            raise FirthError(
                f"The corpus is too small for tokenizer.min_count={self.min_count}: {len(words)} of its "
                f"{len(counts):,} distinct words occur that often, and training needs at least 2. "
                f"Use more text, or set tokenizer.min_count={counts.most_common(2)[1][1]} or lower."
            )
        self._set_words(sorted(words, key=lambda word: (-counts[word], word))[: self.max_words])

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        unknown = repeat(self.unknown_id)
        return [list(map(self._ids.get, self.split(text), unknown)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join("<unk>" if index == self.unknown_id else self.words[index] for index in ids)

    def save(self, folder: Path) -> None:
        write_json(folder / VOCABULARY_FILE, self.words)

    def load(self, folder: Path) -> None:
        words = read_json(folder / VOCABULARY_FILE)
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise FirthError(f"{folder / VOCABULARY_FILE} is not a list of words. Restore it from a copy.")
        self._set_words(words)

    def _set_words(self, words: list[str]) -> None:
        self.words = words
        self._ids = {word: index for index, word in enumerate(words)}


class WordTokenizer(WordLevelTokenizer):
    """Runs of letters, marks and digits in any script, with their inner apostrophes. Drops punctuation."""

    # The two joiners are part of the spelling of words in Persian and the scripts of India.
    _RUN = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\u200c\u200d]*"
    _WORD = regex.compile(rf"{_RUN}(?:'{_RUN})*")

    def __init__(self, min_count: int = 5, max_words: int | None = None, lowercase: bool = True) -> None:
        super().__init__(min_count, max_words, lowercase)

    def split(self, text: str) -> list[str]:
        text = text.lower() if self.lowercase else text
        if text.isascii() and text.replace(" ", "").isalnum():  # clean text needs no slow pattern
            return text.split()
        return self._WORD.findall(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


class WhitespaceTokenizer(WordLevelTokenizer):
    """Whatever stands between white space, for text that is already tokenised."""

    def __init__(self, min_count: int = 5, max_words: int | None = None, lowercase: bool = False) -> None:
        super().__init__(min_count, max_words, lowercase)

    def split(self, text: str) -> list[str]:
        return (text.lower() if self.lowercase else text).split()
