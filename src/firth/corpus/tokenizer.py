"""What the rest of Firth asks of a tokenizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from firth.core.settings import Configurable
from firth.corpus.rules import RULES


class Tokenizer(Configurable, ABC):
    """Constructed from its settings, and then either fitted or loaded."""

    frozen = False
    """Whether it came with a trained model, and so must not be fitted again."""
    rules = RULES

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

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The text of the ids."""

    @property
    def unknown_id(self) -> int | None:
        """What text outside the vocabulary becomes."""
        return None

    def special_id(self, token: str) -> int | None:
        """The id of a special token such as "<mask>", if the tokenizer has its own."""
        return None

    def check_suits(self, sample: Sequence[str]) -> None:
        """Warn if it is a poor choice for such text."""

    def fingerprint(self) -> object:
        """Plain values that, with the text, decide the tokens."""
        return self.describe()

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write what `fit` learned."""

    @abstractmethod
    def load(self, folder: Path) -> None:
        """Read what `save` wrote."""
