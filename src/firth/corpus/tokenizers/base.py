"""The interface of a tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import regex

from firth.config.settings import Configurable

_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+|\S")


class Tokenizer(Configurable, ABC):
    """The base class of tokenizers. A tokenizer is constructed from its settings, and then fitted or loaded."""

    frozen = False  # whether it came with a trained model, and so must not be fitted again
    has_special_tokens = False  # whether its vocabulary has all the special tokens that its model needs
    frame: tuple[int, ...] = ()  # the ids, if any, that its model expects before and after every row
    start: int | None = None  # the id that its model expects before a text, if not the end of a document
    # Which of "line_breaks", "indentation" and "unnormalised" text occurred in the training documents.
    # A query is cleaned up only in the ways that those documents were.
    layout: frozenset[str] = frozenset()

    @property
    def keeps_line_breaks(self) -> bool:
        """Whether a line break is part of the text, and not the end of a document."""
        return "line_breaks" in self.layout

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of ids."""

    @abstractmethod
    def fit(self, texts: Iterable[str]) -> None:
        """Learn the vocabulary from the training split."""

    @abstractmethod
    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each text, without special tokens."""

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """Return each text's ids and their character spans. By default, a token gets the span of its word."""
        results = []
        for text in texts:
            words = list(_WORD.finditer(text))
            each = list(zip(words, self.encode([word[0] for word in words]), strict=True))
            results.append(([i for _, ids in each for i in ids], [w.span() for w, ids in each for _ in ids]))
        return results

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Return the text that the ids spell."""

    def bytes_of(self, token: int) -> bytes | None:
        """Return the bytes of a byte-level token, which may be only part of a character, or otherwise None."""
        return None

    @property
    def unknown_id(self) -> int | None:
        """The id of text that is outside the vocabulary, if there is such an id."""
        return None

    def special_id(self, token: str) -> int | None:
        """Return the id of a special token such as "<mask>", or None if the vocabulary lacks it."""
        return None

    def check_suits(self, sample: Sequence[str]) -> None:
        """Resolve automatic settings from the start of a corpus, and refuse text that cannot be tokenised."""

    def fingerprint(self) -> object:
        """Return plain values that determine the tokens, together with the text and the `reading` settings."""
        return self.identity()

    def identity(self) -> dict[str, Any]:
        """Return the tokenizer's description without the `reading` settings."""
        return {key: value for key, value in self.describe().items() if key not in self.reading()}

    def reading(self) -> dict[str, Any]:
        """Return the settings that a run restores when it resumes from a checkpoint."""
        return {}

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what `fit` learned."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Read what `save` wrote."""
