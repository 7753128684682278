"""Trained models, their queries, and other tools' formats. Word vectors need no torch."""

from typing import TYPE_CHECKING

from firth.core.extras import imported_on_use
from firth.inference.word_vectors import Neighbour, WordVectors

if TYPE_CHECKING:
    from firth.inference.decoding.gaps import Filling
    from firth.inference.language_model import Generation, LanguageModel, Score

__all__ = ["Filling", "Generation", "LanguageModel", "Neighbour", "Score", "WordVectors"]
__getattr__ = imported_on_use(
    Filling="firth.inference.decoding.gaps",
    **dict.fromkeys(["Generation", "LanguageModel", "Score"], "firth.inference.language_model"),
)
