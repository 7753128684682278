"""Converts between word vectors and the arrays of a stored model."""

from typing import Any

import numpy as np

from firth.corpus.tokenizers.ngrams import NGrams, NGramTable, sum_rows
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.interop.fasttext_files import Tables
from firth.storage.stored import DERIVED, InMemory, StoredModel

_INPUTS, _BUCKETS, _OUTPUTS = "embedding.weight", "embedding.bucket_R", "approximation.weight"
_VECTORS = f"{DERIVED}vectors"  # stored only for a model with subwords


def tables_in(stored: StoredModel, tokenizer: object, arrays: dict[str, np.ndarray]) -> Tables:
    try:
        vectors, subwords = arrays[_INPUTS], None
        if ngrams := stored.description.get("ngrams"):
            subwords = NGramTable(NGrams(*ngrams), arrays[_BUCKETS], vectors)
            if _VECTORS in arrays:
                vectors = arrays[_VECTORS]
            else:  # a word's vector is the mean of its own row and the rows of its n-grams
                count_V = np.diff(arrays["embedding.start_V"])
                sum_VD = sum_rows(vectors, arrays["embedding.row_N"], count_V)
                vectors = sum_VD / count_V[:, None].astype(np.float32)
    except KeyError as error:
        raise stored.damaged(f"it has no {error.args[0]}") from error
    if not isinstance(tokenizer, WordLevelTokenizer) or len(tokenizer.words) != len(vectors):
        raise stored.damaged("its vocabulary does not match its vectors")
    counts = arrays["counts_V"][: len(vectors)] if "counts_V" in arrays else None
    # The output rows of a hierarchical softmax belong to tree nodes, so their number differs from the words'.
    outputs = arrays[_OUTPUTS] if len(arrays.get(_OUTPUTS, ())) == len(vectors) else None
    return Tables(tokenizer.words, vectors, counts, outputs, subwords)


def as_stored(tables: Tables, tokenizer: WordLevelTokenizer, origin: StoredModel | None) -> InMemory:
    """Return the tables as a stored model, keeping everything else from `origin`, the model that they came from."""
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
    """Return a copy with the same rotation applied to every table, so that its predictions do not change."""
    arrays = stored.arrays()
    arrays |= {name: arrays[name] @ rotation_DD for name in arrays.keys() & {_INPUTS, _OUTPUTS, _VECTORS}}
    return InMemory(stored.description, stored.tokenizer(), arrays, stored.trust_code)
