"""A shard is a piece of a source that is tokenised on its own, before it is known which text is held out.

Its folder has the ids of all its passages, and a table with the length of each in characters and in tokens.
Words are numbered as they first appear in the shard, and words.json lists them.

Shapes: P passages with N tokens.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firth.corpus.counting import Numbers, word_numberer
from firth.corpus.passages import Passage, batches, normalise
from firth.corpus.store import encoded, id_type
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.io.formats import read_json, write_json

_PASSAGES_AT_ONCE = 1 << 14


class Block(NamedTuple):
    """Consecutive passages of a shard."""

    ids_N: np.ndarray
    characters_P: np.ndarray
    tokens_P: np.ndarray
    starts_document_P: np.ndarray


def counts_words(tokenizer: Tokenizer) -> bool:
    """Return whether the vocabulary comes from counting the words of the shards."""
    return isinstance(tokenizer, WordLevelTokenizer) and not tokenizer.frozen


def write_shard(folder: Path, passages: Iterable[Passage], tokenizer: Any, fast: bool) -> None:
    """Tokenise the passages into an empty folder."""
    numbers, layout = Numbers(), set[str]()
    number: Callable[..., Any] | None = word_numberer(tokenizer, fast) if counts_words(tokenizer) else None
    dtype = np.dtype(np.int32 if number else id_type(tokenizer.size))
    with (folder / "ids").open("wb") as ids, (folder / "passages").open("wb") as table:
        for texts, starts in batches(passages):
            if number:
                ids_N, tokens_P = number(texts, tokenizer, numbers)
            else:
                ids_N, tokens_P = encoded(texts, tokenizer)
                layout |= _layout(texts, starts)
            ids.write(ids_N.astype(dtype, copy=False).data)
            characters_P = np.fromiter(map(len, texts), np.int64, len(texts))
            table.write(np.stack([characters_P, tokens_P, np.array(starts)], 1).astype(np.int64).data)
    write_json(folder / "words.json", list(numbers))
    write_json(folder / "shard.json", {"dtype": dtype.name, "layout": sorted(layout)})


def read_shard(folder: Path) -> Iterator[Block]:
    """Yield the passages of a shard, in blocks of bounded size."""
    dtype = read_json(folder / "shard.json")["dtype"]
    with (folder / "ids").open("rb") as ids, (folder / "passages").open("rb") as table:
        while len(rows := np.fromfile(table, np.int64, 3 * _PASSAGES_AT_ONCE)):
            characters_P, tokens_P, starts_P = rows.reshape(-1, 3).T
            yield Block(np.fromfile(ids, dtype, tokens_P.sum()), characters_P, tokens_P, starts_P > 0)


def _layout(texts: Sequence[str], starts: Sequence[bool]) -> set[str]:
    """Return the formatting features that these passages have. See `Tokenizer.layout`."""
    found = {
        "line_breaks": any("\n" in text for text in texts),
        "indentation": any(text[:1].isspace() for text, first in zip(texts, starts, strict=True) if first),
        "unnormalised": any(normalise(text) != text for text in texts),
    }
    return {name for name, is_found in found.items() if is_found}
