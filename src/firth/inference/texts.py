"""Checks and normalises the texts that a user passes to a trained model."""

from collections.abc import Iterable, Mapping
from typing import Any

from firth.core.errors import FirthError
from firth.corpus.passages import normalise

ORDERS = ("left_to_right", "right_to_left", "random")
POOLINGS = ("mean", "last", "none")  # of a Transformer


def as_texts(texts: str | Iterable[str]) -> list[str]:
    """Return the texts as a list, normalised as the text of a corpus is."""
    return [normalise(text) for text in check_texts(texts)]


def is_missing(item: object) -> bool:
    """Return whether an item is None, or one of the values that pandas puts in an empty cell."""
    return item is None or type(item).__name__ == "NAType" or (isinstance(item, float) and item != item)


def refuse_table(texts: object) -> None:
    """Refuse a table or one of its rows, since iterating over either gives the names of the columns."""
    if isinstance(texts, Mapping) or hasattr(texts, "columns") or hasattr(texts, "column_names"):
        raise FirthError(
            f'The texts are a {type(texts).__name__}. Give one of its columns, as in table["text"].'
        )


def with_empty_cells(texts: Iterable[Any]) -> list[Any]:
    """Return the items as a list, with an empty text for each cell that pandas marks as missing."""
    from_pandas = hasattr(texts, "isna")  # in any other list, None is more likely a mistake
    return ["" if is_missing(text) and (from_pandas or text is not None) else text for text in texts]


def check_texts(texts: str | Iterable[str]) -> list[str]:
    """Return the texts as a list, and refuse any that is not a valid string."""
    refuse_table(texts)
    is_single = isinstance(texts, str | bytes) or not isinstance(texts, Iterable)
    listed: list[Any] = [texts] if is_single else with_empty_cells(texts)
    for text in listed:
        if not isinstance(text, str):
            raise FirthError(f"A text must be a string, not {text!r}.")
        if not text.isascii() and any("\ud800" <= character <= "\udfff" for character in text):
            raise FirthError(f"{text[:60]!r} is not valid Unicode. Give it in UTF-8.")
    return listed
