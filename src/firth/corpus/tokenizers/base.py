"""What the rest of Firth asks of a tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import regex

from firth.config.settings import Configurable

_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+|\S")


class Tokenizer(Configurable, ABC):
    """Constructed from its settings, and then either fitted or loaded."""

    frozen = False
    """Whether it came with a trained model, and so must not be fitted again."""
    has_special_tokens = False
    """Whether it spells all the special tokens that its model needs."""
    frame: tuple[int, ...] = ()
    """The ids that such a model wants before and after every row, if it wants any."""
    layout: frozenset[str] = frozenset()
    """Which of "line_breaks", "indentation" and "unnormalised" text occurred in the documents of its training.

    A query is tidied only in the ways that those documents were.
    """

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
        """The ids of each text, with nothing added around them."""

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tuple[list[int], list[tuple[int, int]]]]:
        """With each token, where it starts and ends in its text. Here, that is where its word does."""
        results = []
        for text in texts:
            words = list(_WORD.finditer(text))
            each = list(zip(words, self.encode([word[0] for word in words]), strict=True))
            results.append(([i for _, ids in each for i in ids], [w.span() for w, ids in each for _ in ids]))
        return results

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text of the ids."""

    def bytes_of(self, token: int) -> bytes | None:
        """For a token that is made of bytes, and so may be only part of a character."""
        return None

    @property
    def unknown_id(self) -> int | None:
        """What text outside the vocabulary becomes."""
        return None

    def special_id(self, token: str) -> int | None:
        """The id of a special token such as "<mask>", if the tokenizer has its own."""
        return None

    def check_suits(self, sample: Sequence[str]) -> None:
        """Choose the automatic settings from the start of a corpus, and refuse a text that it cannot cut."""

    def fingerprint(self) -> object:
        """Return plain values that, with the text and the `reading` settings, decide the tokens."""
        return self.identity()

    def identity(self) -> dict[str, Any]:
        """Return its description without the `reading` settings."""
        return {key: value for key, value in self.describe().items() if key not in self.reading()}

    def reading(self) -> dict[str, Any]:
        """Return the settings that a run keeps to when it goes on from a checkpoint."""
        return {}

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what `fit` learned."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Read what `save` wrote."""
