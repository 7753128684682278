"""Scores of word vectors. They follow gensim's conventions, so that they are comparable with the literature.

Only the first `top` words count. Case is ignored, and the first of several spellings represents the word.
An item with an unknown word is left out, so every score comes with its coverage. An undefined score is None.
"""

from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np

from firth.evaluation import analogies
from firth.evaluation.sets import AnalogySet, SimilaritySet

TOP_WORDS = 300_000


def lengths(vectors_VD: np.ndarray) -> np.ndarray:
    """Return the norm of each row, or 1 for a row of zeros, so that it is safe to divide by."""
    length_V = np.sqrt(np.einsum("vd,vd->v", vectors_VD, vectors_VD))
    return np.where(length_V > 0, length_V, 1)


def unit_rows(vectors_VD: np.ndarray) -> np.ndarray:
    return vectors_VD / lengths(vectors_VD)[:, None]


class Scorer:
    def __init__(
        self, words: Sequence[str], vectors_VD: np.ndarray, top: int = TOP_WORDS, fast: bool = True
    ) -> None:
        self.fast = fast
        self.unit_VD = unit_rows(vectors_VD[:top])
        upper = list(map(str.upper, words[:top]))
        self.index = dict(zip(reversed(upper), reversed(range(len(upper))), strict=True))
        self.first_spelling_V = np.fromiter(map(self.index.__getitem__, upper), int)

    def similarity(self, test: SimilaritySet) -> dict[str, Any]:
        """Return Spearman's correlation between the cosine similarities and the set's ratings."""
        index_P2 = self._indices([pair[:2] for pair in test.pairs])
        known_P = index_P2.min(1) >= 0
        first_PD, second_PD = self.unit_VD[index_P2[known_P].T]
        rating_P = np.array([pair[2] for pair in test.pairs])[known_P]
        return {"spearman": spearman((first_PD * second_PD).sum(1), rating_P), **coverage(known_P)}

    def analogies(self, test: AnalogySet) -> dict[str, Any]:
        """Return the accuracy of 3CosAdd and 3CosMul, overall and for each section."""
        answered_rightly = analogies.answered_rightly
        if self.fast:
            from firth.fast import guard

            if not guard.changed(analogies, "answered_rightly"):
                from firth.fast.analogies import answered_rightly
        index_Q4 = self._indices([question for section in test.sections.values() for question in section])
        known_Q = index_Q4.min(1) >= 0
        right_Q2 = np.zeros((len(index_Q4), 2), bool)
        right_Q2[known_Q] = answered_rightly(self.unit_VD, self.first_spelling_V, index_Q4[known_Q])

        def summary(part: slice) -> dict[str, Any]:
            known = known_Q[part]
            add, mul = right_Q2[part][known].mean(0).tolist() if known.any() else (None, None)
            return {"3cosadd": add, "3cosmul": mul, **coverage(known)}

        edges = np.cumsum([0, *map(len, test.sections.values())])
        sections = {name: summary(slice(*edges[i : i + 2])) for i, name in enumerate(test.sections)}
        return summary(slice(None)) | {"sections": sections}

    def _indices(self, items: Sequence[Sequence[str]]) -> np.ndarray:
        words = map(str.upper, chain.from_iterable(items))
        return np.fromiter(map(self.index.get, words, repeat(-1)), int).reshape(len(items), -1)


def spearman(x: np.ndarray, y: np.ndarray) -> float | None:
    """Return Spearman's rank correlation. Importing SciPy for it would take longer than a whole evaluation."""

    def centred_ranks(values: np.ndarray) -> np.ndarray:
        _, group, size = np.unique(values, return_inverse=True, return_counts=True)
        return (size.cumsum() - size / 2)[group] - len(values) / 2

    return pearson(centred_ranks(x), centred_ranks(y))


def pearson(x: np.ndarray, y: np.ndarray) -> float | None:
    a, b = (values - values.sum() / max(len(values), 1) for values in (x, y))
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if scale else None


def coverage(known: np.ndarray) -> dict[str, Any]:
    return {"coverage": float(known.mean()), "covered": int(known.sum()), "total": len(known)}
