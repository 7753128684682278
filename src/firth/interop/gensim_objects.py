"""Converts word vectors to and from gensim's objects."""

from typing import Any

import numpy as np

from firth.core.errors import FirthError
from firth.core.extras import require
from firth.corpus.tokenizers.ngrams import NGrams, NGramTable
from firth.interop.fasttext_files import Tables

_EQUIVALENTS = {
    "save": "firth.save(vectors, FOLDER)",
    "save_word2vec_format": "vectors.export(FILE)",
    "train": "firth.train(texts, init_from=vectors)",
    "build_vocab": "firth.train(texts, init_from=vectors)",
    "get_vector": "vectors[word]",
    "get_mean_vector": "vectors.embed([words])",
    "similar_by_word": "vectors.most_similar(word)",
    "similar_by_vector": "vectors.most_similar(vector)",
}


def instead_of(name: str) -> str:
    """Return a hint for a gensim user who asks for an attribute that Firth's word vectors lack."""
    if name in _EQUIVALENTS:
        return f" Use {_EQUIVALENTS[name]}."
    return "" if name.startswith("_") else " For other methods of gensim's, use vectors.to_gensim()."


def is_gensim(model: object) -> bool:
    comes_from_gensim = any(kind.__module__.startswith("gensim.") for kind in type(model).__mro__)
    return comes_from_gensim and hasattr(getattr(model, "wv", model), "index_to_key")


def from_gensim(model: Any) -> Tables:
    """Copy the arrays of a `KeyedVectors`, or of a model that has one."""
    keyed = getattr(model, "wv", model)
    size, subwords = len(keyed.index_to_key), None
    if not size:
        raise FirthError(f"This {type(model).__name__} has no words. Train it first.")
    counts, outputs = keyed.expandos.get("count"), getattr(model, "syn1neg", None)
    if getattr(keyed, "bucket", 0) and keyed.max_n >= keyed.min_n:
        ngrams = NGrams(int(keyed.min_n), int(keyed.max_n), int(keyed.bucket))
        bucket_R = np.arange(ngrams.buckets, dtype=np.int32)
        subwords = NGramTable(ngrams, bucket_R, np.array(keyed.vectors_ngrams))
    words, vectors = list(map(str, keyed.index_to_key)), np.array(keyed.vectors[:size], np.float32)
    counts = None if counts is None else np.array(counts[:size], np.int64)
    return Tables(words, vectors, counts, None if outputs is None else np.array(outputs), subwords)


def to_gensim(tables: Tables) -> Any:
    models = require("gensim.models", "eval", "to_gensim")
    words, vectors, counts, _, subwords = tables
    if subwords:
        keyed = models.fasttext.FastTextKeyedVectors(vectors.shape[1], *subwords.ngrams)
        trained_R = subwords.bucket_R >= 0
        keyed.vectors_ngrams = np.zeros((subwords.ngrams.buckets, vectors.shape[1]), np.float32)
        keyed.vectors_ngrams[subwords.bucket_R[trained_R]] = subwords.vectors_RD[trained_R]
        keyed.vectors_vocab = subwords.own_vectors(words, vectors)
    else:
        keyed = models.KeyedVectors(vectors.shape[1])
    keyed.index_to_key, keyed.vectors = list(words), np.array(vectors)
    keyed.key_to_index = {word: row for row, word in enumerate(words)}
    keyed.next_index = len(words)
    if counts is not None:
        keyed.expandos["count"] = np.array(counts)
    if subwords:
        keyed.recalc_char_ngram_buckets()
    return keyed
