"""The texts that a user hands to a trained model."""

from collections.abc import Iterable, Mapping

from firth.core.errors import FirthError
from firth.corpus.passages import normalise

ORDERS = ("left_to_right", "right_to_left", "random")
POOLINGS = ("mean", "last", "none")


def as_texts(texts: str | Iterable[str]) -> list[str]:
    """Normalised, as in training."""
    return [normalise(text) for text in check_texts(texts)]


def check_texts(texts: str | Iterable[str]) -> list[str]:
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):  # it would give the names of its columns
        raise FirthError(
            f'The texts are a {type(texts).__name__}. Give one of its columns, as in table["text"].'
        )
    listed = [texts] if isinstance(texts, str | bytes) or not isinstance(texts, Iterable) else list(texts)
    for text in listed:
        if not isinstance(text, str):
            raise FirthError(f"A text must be a string, not {text!r}.")
        if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
            raise FirthError(f"{text[:60]!r} is not valid Unicode. Give it in UTF-8.")
    return listed
