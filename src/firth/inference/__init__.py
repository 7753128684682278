"""Loads trained models and answers queries on them. Word vectors do not need torch."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use
from firth.inference.word_vectors import Neighbour, WordVectors

if TYPE_CHECKING:
    from firth.inference.decoding.gaps import Filling
    from firth.inference.decoding.scoring import Score
    from firth.inference.language_model import Generation, LanguageModel

__all__ = ["Filling", "Generation", "LanguageModel", "Neighbour", "Score", "WordVectors"]
__getattr__ = imported_on_use(
    Filling="firth.inference.decoding.gaps",
    Score="firth.inference.decoding.scoring",
    **dict.fromkeys(["Generation", "LanguageModel"], "firth.inference.language_model"),
)
