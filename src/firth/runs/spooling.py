"""Stream texts from a Python program into a JSON Lines file, which is then read like any other corpus."""

import glob
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from firth.core.errors import FirthError
from firth.corpus.ready import printed_list
from firth.inference.texts import is_missing
from firth.io.tables import Column, keys_to_read

_SAMPLE = 1000  # documents
_FORMS = "Give a string or a list of tokens for each document, as in [['a', 'sentence'], ['another', 'one']]."


def is_location(texts: Any) -> bool:
    """Return whether `texts` names files. A single string must be a path or a URL, and never the text itself."""
    if isinstance(texts, str) and not (
        (texts.partition("://")[0].isalnum() and "://" in texts)
        or os.path.exists(path := os.path.expanduser(texts))  # noqa: PTH110, PTH111 (they never raise)
        or ("\0" not in path and next(glob.iglob(path, recursive=True), None))  # noqa: PTH207
    ):
        raise FirthError(f"{texts[:60]!r} is one string, and no such file exists. {_FORMS}")
    paths = texts if isinstance(texts, list | tuple) and texts else [texts]
    return isinstance(texts, str) or all(isinstance(path, os.PathLike) for path in paths)


class Texts:
    """Documents from a Python program. The constructor inspects the first ones, and `write` reads the rest."""

    def __init__(self, texts: Any) -> None:
        self._rest = _documents(texts)
        self._first = list(islice(self._rest, _SAMPLE))
        if not (present := [item for item in self._first if not is_missing(item)]):
            raise FirthError("There are no texts. A generator is empty once it has been read.")
        cell = present[0]
        if isinstance(cell, Mapping):
            cell = cell.get("text", cell.get("tokens"))
        self.ready = _is_sequence(cell)  # whether the documents are already lists of tokens
        if isinstance(cell, str) and len(printed_list(cell, "The first text") or ()) > 1:
            raise FirthError(
                f"The first text, {cell[:60]!r}, is a string that spells a list, as after a trip through CSV. "
                "Turn each into a list with ast.literal_eval, or give the path of the file."
            )

    def write(self, path: Path, columns: Sequence[Column]) -> None:
        """Write the documents to a file. For a table, write only the `columns` that the run reads."""
        labelled, ready, keys = len(columns) > 1, None, None
        with path.open("w", encoding="ascii") as file:
            for number, item in enumerate(chain(self._first, self._rest)):
                if isinstance(item, Mapping):
                    if not keys:  # choose them from the first row, as it will be read back from the file
                        row = json.loads(json.dumps(dict(item), default=_to_json))
                        keys = keys_to_read(row, "The table", columns)
                    item = {key: value for key, value in item.items() if str(key) in keys}
                elif labelled:
                    item = _labelled(item, number)
                elif is_missing(item):
                    continue
                else:
                    ready = _is_sequence(item) if ready is None else ready
                    item = {"text": _document(item, number, ready)}
                file.write(json.dumps(item, default=_to_json) + "\n")


def _documents(texts: Any) -> Iterator[Any]:
    """Return an iterator over the documents. A table gives a mapping for each row."""
    if hasattr(texts, "columns") and hasattr(texts, "itertuples"):  # pandas
        names = list(map(str, texts.columns))
        return (dict(zip(names, row, strict=True)) for row in texts.itertuples(index=False))
    if isinstance(texts, Mapping):
        raise FirthError(f"The texts are a dictionary. Give its values, or a DataFrame. {_FORMS}")
    if isinstance(texts, bytes) or not (isinstance(texts, Iterable) or hasattr(texts, "__getitem__")):
        raise FirthError(f"The texts cannot be a {type(texts).__name__}. {_FORMS}")
    return iter(texts)


def _document(item: Any, number: int, ready: bool) -> str | list[Any]:
    if isinstance(item, str) and not ready:
        return item
    if _is_sequence(item) and ready:
        tokens = item.tolist() if hasattr(item, "tolist") else list(item)
        if set(map(type, tokens)) <= {str, int} or all(map(_is_token, tokens)):
            return tokens
        wrong = next(token for token in tokens if not _is_token(token))
        raise FirthError(f"texts[{number}] holds {wrong!r:.60}, and a token must be a string or a number.")
    if isinstance(item, str) or _is_sequence(item):
        kinds = ("a string", "lists of tokens") if ready else ("a list", "strings")
        raise FirthError(f"texts[{number}] is {kinds[0]}, {item!r:.60}, and those before are {kinds[1]}.")
    raise FirthError(f"texts[{number}] is {item!r:.60}. {_FORMS}")


def _labelled(item: Any, number: int) -> dict[str, Any]:
    if not isinstance(item, tuple | list) or len(item) not in (2, 3):
        raise FirthError(
            f"texts[{number}] is {item!r:.60}. Fine-tuning needs (text, label), (text, text, label), or a table."
        )
    keys = ("text", "label") if len(item) == 2 else ("text", "text_pair", "label")
    return dict(zip(keys, item, strict=True))


def _is_sequence(item: Any) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, str | bytes | Mapping | set | frozenset)


def _is_token(token: Any) -> bool:
    return token is None or isinstance(token, str | int | float | np.number)


def _to_json(value: Any) -> Any:
    """Convert a cell that `json` cannot serialise."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return None if is_missing(value) else {"a": type(value).__name__}
