"""Tokenizers whose tokens are whole words."""

import logging
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import regex

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.counting import Numbers, choose_vocabulary, word_numberer
from firth.corpus.passages import Passage, batches
from firth.corpus.ready import ReadyTokens, shown
from firth.corpus.store import stream_writers
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.segmentation import needs_segmenting, segment, segment_chinese
from firth.corpus.tokenizers.suitability import UNSPACED, advice_on, is_segmented
from firth.io.cache import short_hash
from firth.io.formats import read_json, write_json

log = logging.getLogger(__name__)

VOCABULARY_FILE, PHRASES_FILE = "vocabulary.json", "phrases.json"
SYMBOL = r"[\p{S}?!]"


class WordLevelTokenizer(Tokenizer):
    """The base class of word-level tokenizers. See `WordTokenizer` for the arguments.

    Words are numbered by descending count, then alphabetically. All unknown words share the id after the last word.
    """

    assumes_segmented = False  # whether it inferred from the start of the corpus that the text is segmented

    def __init__(
        self, min_count: int, max_words: int | None, lowercase: bool, phrases: float | None = None
    ) -> None:
        self.min_count = checks.integer("tokenizer.min_count", min_count)
        self.max_words = checks.optional_integer("tokenizer.max_words", max_words, 2)
        self.lowercase = checks.flag("tokenizer.lowercase", lowercase)
        self.phrases = None if phrases is None else checks.number("tokenizer.phrases", phrases, positive=True)
        self.pairs: set[tuple[str, str]] = set()  # the pairs of words that are joined as phrases
        self._kept: list[str] = []
        self.inherited = ""  # a digest of the earlier vocabulary that this one extends
        self.set_words([])

    @abstractmethod
    def split(self, text: str) -> list[str]:
        """Return the words of a text."""

    @property
    def unknown_id(self) -> int:
        return len(self.words)

    @property
    def size(self) -> int:
        return len(self.words) + 1

    @property
    def splits_at_spaces(self) -> bool:
        """Whether no word spans a space. This is assumed only for the `split` methods in this module."""
        return type(self).split.__module__ == __name__

    def keep(self, words: Sequence[str], pairs: Iterable[tuple[str, str]] = ()) -> None:
        """Make `fit` extend an earlier vocabulary, whose words are kept however rare they now are."""
        self._kept, self.pairs = list(words), set(pairs)
        self.inherited = short_hash(self._kept, sorted(self.pairs))

    def fingerprint(self) -> object:
        settings = {key: value for key, value in self.identity().items() if key != "phrases" or value}
        return [settings, self.inherited] if self.inherited else settings

    def fit(self, texts: Iterable[str]) -> None:
        numbers, number = Numbers(), word_numberer(self, fast=True)
        with tempfile.TemporaryDirectory() as scratch:
            with stream_writers(Path(scratch)) as writers:
                for batch, starts in batches(Passage(text, True) for text in texts):
                    writers["train"].add(*number(batch, self, numbers), np.array(starts))
            choose_vocabulary([Path(scratch)], numbers, self)

    def choose_words(self, words: Sequence[str], counts: np.ndarray) -> None:
        """Choose the vocabulary, given the training count of every word."""
        if (distinct := np.count_nonzero(counts)) < 2:
            raise FirthError(
                f"The training text has {distinct} distinct word(s), and training needs at least 2. "
                "Check data.path, and that the tokenizer suits the text."
            )
        kept = dict.fromkeys(self._kept, 0)
        if kept:
            kept |= {word: int(count) for word, count in zip(words, counts, strict=True) if word in kept}
        frequent = np.flatnonzero(counts >= self.min_count).tolist()
        new = [(-int(counts[at]), words[at]) for at in frequent if words[at] not in kept]
        room = None if self.max_words is None else max(self.max_words - len(kept), 0)
        chosen = sorted([(-count, word) for word, count in kept.items()] + sorted(new)[:room])
        if len(chosen) < 2:
            raise FirthError(
                f"The corpus is too small for tokenizer.min_count={self.min_count}: {len(chosen)} of its "
                f"{distinct:,} distinct words occur that often, and training needs at least 2. "
                f"Use more text, or lower it, as in tokenizer.min_count={np.sort(counts)[-2]}."
            )
        self.set_words([word for _, word in chosen])

    def check_suits(self, sample: Sequence[str]) -> None:
        self._check_text([text for text in sample if not isinstance(text, ReadyTokens)])
        if self.lowercase and (kept := set(self._kept)):
            ready = (word for text in sample if isinstance(text, ReadyTokens) for word in self.tokens(text))
            if word := next((word for word in ready if word not in kept and word.lower() in kept), None):
                message = "init_from has %r, and the token %r will be another word. Lower-case your tokens."
                log.warning("Warning: " + message, word.lower(), word)

    def check_assumption(self, sample: Sequence[str]) -> None:
        """Refuse the corpus if a sample from all over it shows that it is not segmented."""

    def _check_text(self, sample: Sequence[str]) -> None:
        if advice := advice_on(sample, self.split):
            log.warning("Warning: %s", advice)

    def ready_word(self, token: str) -> str:
        """Return the word for a token of a pre-tokenised document."""
        return token

    def tokens(self, text: str) -> list[str]:
        """Return the words of a text, with phrases joined."""
        if isinstance(text, ReadyTokens):
            words = [self.ready_word(shown(token)) for token in text.hidden.split()]
        else:
            words = self.split(text)
        if not self.pairs:
            return words
        joined: list[str] = []
        free = False  # whether the last word can still begin a phrase
        for word in words:
            if free and (joined[-1], word) in self.pairs:
                joined[-1], free = f"{joined[-1]}_{word}", False
            else:
                joined.append(word)
                free = True
        return joined

    def ids_of(self, words: Iterable[str]) -> list[int]:
        return list(map(self._ids.get, words, repeat(self.unknown_id)))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.ids_of(self.tokens(text)) for text in texts]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join("<unk>" if index == self.unknown_id else self.words[index] for index in ids)

    def save(self, folder: Path) -> None:
        write_json(folder / VOCABULARY_FILE, self.words)
        if self.pairs:
            write_json(folder / PHRASES_FILE, sorted(self.pairs))

    def load(self, folder: Path) -> None:
        words_file, phrases_file = folder / VOCABULARY_FILE, folder / PHRASES_FILE
        words = read_json(words_file)
        if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
            raise FirthError(f"{words_file} is not a list of words. Restore it from a copy.")
        self.set_words(words)
        pairs = read_json(phrases_file) if phrases_file.exists() else []
        try:
            self.pairs = {(first, second) for first, second in pairs}
        except (TypeError, ValueError) as error:
            raise FirthError(f"{phrases_file} is not a list of pairs. Restore it from a copy.") from error

    def set_words(self, words: list[str]) -> None:
        self.words = words
        self._ids = {word: index for index, word in enumerate(words)}


class WordTokenizer(WordLevelTokenizer):
    """A tokenizer whose words are runs of letters, marks and digits, with inner apostrophes. It drops punctuation.

    Args:
        min_count: Words that occur less often than this are left out of the vocabulary.
        max_words: The largest number of words to keep, starting with the most frequent.
        lowercase: Whether to lower-case the text.
        phrases: The score above which a pair of words is joined, as in new_york. None joins no pairs.
        segment: Whether to segment scripts that have no spaces. None segments them unless the start of the corpus
            is segmented already, and refuses a corpus whose words cannot be found.
        keep_invisible: Whether an invisible character, such as a soft hyphen, divides a word.
    """

    # The two joiners are part of the spelling of words in Persian and the scripts of India.
    _RUN = r"[\p{L}\p{N}][\p{L}\p{N}\p{M}\u200c\u200d]*"
    _WORD = regex.compile(rf"{_RUN}(?:'{_RUN})*")
    # Invisible characters, such as the soft hyphen. A zero-width space stays where it separates unspaced words.
    _INVISIBLE = regex.compile(
        rf"(?V1)[\p{{Cf}}&&\p{{Default_Ignorable_Code_Point}}--[\u200b-\u200d]]|(?<!{UNSPACED})\u200b(?!{UNSPACED})"
    )

    def __init__(
        self,
        min_count: int = 5,
        max_words: int | None = None,
        lowercase: bool = True,
        phrases: float | None = None,
        segment: bool | None = None,
        keep_invisible: bool = False,
    ) -> None:
        super().__init__(min_count, max_words, lowercase, phrases)
        self.segment = checks.optional_flag("tokenizer.segment", segment)
        self.keep_invisible = checks.flag("tokenizer.keep_invisible", keep_invisible)

    def reading(self) -> dict[str, Any]:
        return {"segment": self.segment, "keep_invisible": self.keep_invisible}

    def split(self, text: str) -> list[str]:
        if self.segment is not False and needs_segmenting(text):
            return segment(self._visible(text), self._runs)
        return self._runs(text)

    def _check_text(self, sample: Sequence[str]) -> None:
        if self.segment is not None:
            super()._check_text(sample)
        elif is_segmented(sample):
            log.info("Using tokenizer.segment=false, since the text already has spaces between its words")
            self.segment, self.assumes_segmented = False, True
        elif advice := advice_on(sample, self.split):
            raise FirthError(
                f"{advice[0].upper()}{advice[1:]} To use this tokenizer all the same, set tokenizer.segment=true."
            )
        else:
            self.segment = True

    def check_assumption(self, sample: Sequence[str]) -> None:
        if advice := advice_on([text for text in sample if not isinstance(text, ReadyTokens)], self.split):
            raise FirthError(
                f"The corpus starts with segmented text, but further on {advice} "
                "To keep it as it is, set tokenizer.segment=false."
            )

    def _runs(self, text: str) -> list[str]:
        text = text.lower() if self.lowercase else text
        if text.isascii() and (text.isalnum() or text.replace(" ", "").isalnum()):
            return text.split()  # clean text can skip the slower regular expression
        return self._WORD.findall(self._visible(text).replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))

    def _visible(self, text: str) -> str:
        return text if text.isascii() or self.keep_invisible else self._INVISIBLE.sub("", text)


class SymbolTokenizer(WordTokenizer):
    """A `WordTokenizer`, with the same arguments, in which each emoji, other symbol, ? and ! is a word too."""

    _WORD = regex.compile(rf"{WordTokenizer._WORD.pattern}|{SYMBOL}")


class WhitespaceTokenizer(WordLevelTokenizer):
    """A tokenizer that splits at white space, for text that is already tokenised.

    Args:
        min_count, max_words, lowercase, phrases: As in `WordTokenizer`.
    """

    def __init__(
        self,
        min_count: int = 5,
        max_words: int | None = None,
        lowercase: bool = False,
        phrases: float | None = None,
    ) -> None:
        super().__init__(min_count, max_words, lowercase, phrases)

    def split(self, text: str) -> list[str]:
        return self.ready_word(text).split()

    def ready_word(self, token: str) -> str:
        return token.lower() if self.lowercase else token


class ChineseTokenizer(WordTokenizer):
    """A `WordTokenizer`, with the same arguments, that always segments runs of Chinese characters with jieba.

    It does so even in text that is already segmented, and next to kana.
    """

    def split(self, text: str) -> list[str]:
        return segment_chinese(self._visible(text), super().split)
