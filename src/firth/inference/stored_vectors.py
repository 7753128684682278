"""Word vectors as the arrays of a stored model, and back."""

from typing import Any

import numpy as np

from firth.corpus.tokenizers.ngrams import NGrams, NGramTable, sum_rows
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.interop.fasttext_files import Tables
from firth.storage.memory import InMemory
from firth.storage.stored import DERIVED, StoredModel

_INPUTS, _BUCKETS, _OUTPUTS = "embedding.weight", "embedding.bucket_R", "approximation.weight"
_VECTORS = f"{DERIVED}vectors"  # with subwords


def tables_in(stored: StoredModel, tokenizer: Any, arrays: dict[str, np.ndarray]) -> Tables:
    try:
        vectors, subwords = arrays[_INPUTS], None
        if ngrams := stored.description.get("ngrams"):
            subwords = NGramTable(NGrams(*ngrams), arrays[_BUCKETS], vectors)
            vectors = arrays[_VECTORS] if _VECTORS in arrays else _means(arrays)
    except KeyError as error:
        raise stored.damaged(f"it has no {error.args[0]}") from error
    if not isinstance(tokenizer, WordLevelTokenizer) or len(tokenizer.words) != len(vectors):
        raise stored.damaged("its vocabulary does not match its vectors")
    counts = arrays["counts_V"][: len(vectors)] if "counts_V" in arrays else None
    outputs = arrays[_OUTPUTS] if len(arrays.get(_OUTPUTS, ())) == len(vectors) else None  # not a tree's
    return Tables(tokenizer.words, vectors, counts, outputs, subwords)


def as_stored(tables: Tables, tokenizer: WordLevelTokenizer, origin: StoredModel | None) -> InMemory:
    """With all else that the stored model of their `origin` has."""
    description: dict[str, Any] = {"kind": "word-vectors", "model": None, "tokenizer": tokenizer.describe()}
    arrays = origin.arrays() if origin else {}
    if origin:
        description["model"] = origin.description.get("model")
    elif tables.counts is not None:
        arrays["counts_V"] = tables.counts
    arrays[_VECTORS if tables.subwords else _INPUTS] = tables.vectors
    if tables.subwords:
        description["ngrams"] = list(tables.subwords.ngrams)
        arrays |= {_INPUTS: tables.subwords.vectors_RD, _BUCKETS: tables.subwords.bucket_R}
    if tables.outputs is not None:
        arrays[_OUTPUTS] = tables.outputs
    return InMemory(description, tokenizer, arrays, bool(origin and origin.trust_code))


def rotated(stored: StoredModel, rotation_DD: np.ndarray) -> InMemory:
    """Every table turns alike, so the model still makes the same predictions."""
    arrays = stored.arrays()
    arrays |= {name: arrays[name] @ rotation_DD for name in arrays.keys() & {_INPUTS, _OUTPUTS, _VECTORS}}
    return InMemory(stored.description, stored.tokenizer(), arrays, stored.trust_code)


def _means(arrays: dict[str, np.ndarray]) -> np.ndarray:
    count_V = np.diff(arrays["embedding.start_V"])
    return sum_rows(arrays[_INPUTS], arrays["embedding.row_N"], count_V) / count_V[:, None].astype(np.float32)
