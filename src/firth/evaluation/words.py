"""Scores of word vectors, by gensim's conventions, so that the figures compare with published ones.

Only the first `top` words count. Case is ignored, and of several spellings the first one stands for the word.
An item with an unknown word is left out, so every score comes with its coverage. An undefined score is None.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from firth.evaluation.sets import AnalogySet, SimilaritySet

TOP_WORDS = 300_000
_CANDIDATES_AT_ONCE, _QUESTIONS_AT_ONCE = 2048, 32  # a block of scores stays in the cache


def lengths(vectors_VD: np.ndarray) -> np.ndarray:
    """To divide by, so a row of zeros gets 1."""
    length_V = np.sqrt(np.einsum("vd,vd->v", vectors_VD, vectors_VD))
    return np.where(length_V > 0, length_V, 1)


def unit_rows(vectors_VD: np.ndarray) -> np.ndarray:
    return vectors_VD / lengths(vectors_VD)[:, None]


class Scorer:
    def __init__(self, words: Sequence[str], vectors_VD: np.ndarray, top: int = TOP_WORDS) -> None:
        self.unit_VD = unit_rows(vectors_VD[:top])
        self.index: dict[str, int] = {}
        self.first_spelling_V = np.array(
            [self.index.setdefault(w.upper(), i) for i, w in enumerate(words[:top])]
        )

    def similarity(self, test: SimilaritySet) -> dict[str, Any]:
        """Spearman's correlation of the cosines with the set's ratings."""
        index_P2 = self._indices([pair[:2] for pair in test.pairs])
        known_P = index_P2.min(1) >= 0
        first_PD, second_PD = self.unit_VD[index_P2[known_P].T]
        rating_P = np.array([pair[2] for pair in test.pairs])[known_P]
        return {"spearman": spearman((first_PD * second_PD).sum(1), rating_P), **_coverage(known_P)}

    def analogies(self, test: AnalogySet) -> dict[str, Any]:
        """The share of the questions whose best answer, other than their own three words, is right."""
        index_Q4 = self._indices([question for section in test.sections.values() for question in section])
        known_Q = index_Q4.min(1) >= 0
        right_Q2 = np.zeros((len(index_Q4), 2), bool)
        right_Q2[known_Q] = self._answers(index_Q4[known_Q, :3]) == index_Q4[known_Q, 3:]

        def summary(part: slice) -> dict[str, Any]:
            known = known_Q[part]
            add, mul = right_Q2[part][known].mean(0).tolist() if known.any() else (None, None)
            return {"3cosadd": add, "3cosmul": mul, **_coverage(known)}

        edges = np.cumsum([0, *map(len, test.sections.values())])
        sections = {name: summary(slice(*edges[i : i + 2])) for i, name in enumerate(test.sections)}
        return summary(slice(None)) | {"sections": sections}

    def _indices(self, items: Sequence[Sequence[str]]) -> np.ndarray:
        return np.array([[self.index.get(word.upper(), -1) for word in item] for item in items])

    def _answers(self, question_Q3: np.ndarray) -> np.ndarray:
        """The d that is best by 3CosAdd, and by 3CosMul (Levy and Goldberg 2014), with s = (1 + cos) / 2:

            cos(d, b) - cos(d, a) + cos(d, c)        s(d, b) s(d, c) / (s(d, a) + 1e-6)

        Questions share their words, so each of the U distinct words meets each of C candidates only once.
        """
        word_U, place = np.unique(question_Q3, return_inverse=True)
        place_Q3 = place.reshape(-1, 3)
        best_Q2 = np.tile(np.array([-np.inf, 0], np.float32), (len(place_Q3), 1))
        answer_Q2 = np.full(best_Q2.shape, -1)
        for start in range(0, len(self.unit_VD) if len(word_U) else 0, _CANDIDATES_AT_ONCE):
            block = slice(start, start + _CANDIDATES_AT_ONCE)
            cos_UC = self.unit_VD[word_U] @ self.unit_VD[block].T
            s_UC = (1 + cos_UC) / 2
            own_UC = word_U[:, None] == self.first_spelling_V[block]
            methods = [(np.add, cos_UC, -cos_UC, -np.inf), (np.multiply, s_UC, 1 / (s_UC + 1e-6), 0)]
            for method, (combine, like_UC, unlike_UC, worst) in enumerate(methods):
                like_UC[own_UC] = unlike_UC[own_UC] = worst
                for first in range(0, len(place_Q3), _QUESTIONS_AT_ONCE):
                    rows = slice(first, first + _QUESTIONS_AT_ONCE)
                    a, b, c = place_Q3[rows].T
                    score_QC = unlike_UC[a]
                    combine(score_QC, like_UC[b], out=score_QC)
                    combine(score_QC, like_UC[c], out=score_QC)
                    winner = score_QC.argmax(1)
                    score = score_QC[np.arange(len(winner)), winner]
                    better = score > best_Q2[rows, method]
                    best_Q2[rows, method][better] = score[better]
                    answer_Q2[rows, method][better] = self.first_spelling_V[block][winner[better]]
        return answer_Q2


def spearman(x: np.ndarray, y: np.ndarray) -> float | None:
    """Importing SciPy's would take longer than a whole evaluation."""

    def centred_ranks(values: np.ndarray) -> np.ndarray:
        _, group, size = np.unique(values, return_inverse=True, return_counts=True)
        return (size.cumsum() - size / 2)[group] - len(values) / 2

    a, b = centred_ranks(x), centred_ranks(y)
    scale = np.sqrt((a @ a) * (b @ b))
    return float(a @ b / scale) if scale else None


def _coverage(known: np.ndarray) -> dict[str, Any]:
    return {"coverage": float(known.mean()), "covered": int(known.sum()), "total": len(known)}
