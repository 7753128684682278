"""The vectors from which `approximation.tree=learned` learns its tree."""

import numpy as np

from firth.config.trust import Trust
from firth.core import random
from firth.core.errors import FirthError
from firth.corpus import Corpus
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.inference.loading import load_vectors


def tree_vectors(source: object, corpus: Corpus, seed: int, trust_code: Trust) -> np.ndarray:
    """Return a row for each token, from the model that `approximation.vectors` names."""
    known, tokenizer = load_vectors(str(source), trust_code), corpus.tokenizer
    if not isinstance(tokenizer, WordLevelTokenizer) or not any(word in known for word in tokenizer.words):
        raise FirthError(f"approximation.vectors={source} has none of this corpus's tokens. Leave it out.")
    # A word that the source lacks goes to a random place in the tree.
    vectors = random.generator(seed, "tree").normal(size=(tokenizer.size, known.vectors.shape[1]))
    for row, word in enumerate(tokenizer.words):
        if word in known:
            vectors[row] = known[word]
    return vectors
