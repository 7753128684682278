"""A kernel for `evaluation.analogies.answered_rightly`, which scores candidates in blocks that fit in the cache.

Questions share words, so each distinct word is compared with each candidate only once. A question is closed as
soon as its right answer has been scored and beaten.

Shapes: Q questions with U distinct words; V candidates, in blocks of C; vectors of width D.
"""

import numpy as np
from numba import njit

_CANDIDATES_AT_ONCE = 512  # a block of scores stays in the cache


def answered_rightly(unit_VD: np.ndarray, word_V: np.ndarray, question_Q4: np.ndarray) -> np.ndarray:
    """Return whether 3CosAdd and 3CosMul answer each question correctly, with the shape Q2."""
    word_U, place = np.unique(question_Q4[:, :3], return_inverse=True)
    # Candidate v is a spelling of the word `word_V[v]`, and the questions refer to those words.
    place_Q3, right_Q, unit_UD = place.reshape(-1, 3), question_Q4[:, 3], unit_VD[word_U]
    place_V, last_V = np.full((2, len(word_V)), -1)
    place_V[word_U] = np.arange(len(word_U))
    np.maximum.at(last_V, word_V, np.arange(len(word_V)))
    best_2Q = np.array([[-np.inf], [0]], np.float32).repeat(len(right_Q), 1)
    answer_2Q, open_2Q = np.full(best_2Q.shape, -1), np.ones(best_2Q.shape, bool)
    for start in range(0, len(word_V) if len(word_U) else 0, _CANDIDATES_AT_ONCE):
        word_C = word_V[start : start + _CANDIDATES_AT_ONCE]
        cos_UC = unit_UD @ unit_VD[start : start + _CANDIDATES_AT_ONCE].T
        _improve(cos_UC, word_C, place_V[word_C], place_Q3, open_2Q, best_2Q, answer_2Q)
        open_2Q = (answer_2Q == right_Q) | (last_V[right_Q] >= start + len(word_C))
    return (answer_2Q == right_Q).T


@njit(cache=True, error_model="numpy")
def _improve(
    cos_UC: np.ndarray,
    word_C: np.ndarray,
    place_C: np.ndarray,
    place_Q3: np.ndarray,
    open_2Q: np.ndarray,
    best_2Q: np.ndarray,
    answer_2Q: np.ndarray,
) -> None:
    """Update the best answers, skipping a question's own words. `place_C` is a row of `cos_UC`, or -1."""
    for q in range(len(place_Q3)):
        a, b, c = place_Q3[q, 0], place_Q3[q, 1], place_Q3[q, 2]
        for method in range(2):
            best, any_better, size = best_2Q[method, q], False, len(word_C) * open_2Q[method, q]
            for d in range(size):  # this loop has no branch, so it is vectorised
                any_better |= _score(method, cos_UC[a, d], cos_UC[b, d], cos_UC[c, d]) > best
            for d in range(size * any_better):
                score = _score(method, cos_UC[a, d], cos_UC[b, d], cos_UC[c, d])
                if score > best and place_C[d] != a and place_C[d] != b and place_C[d] != c:
                    best = best_2Q[method, q] = score
                    answer_2Q[method, q] = word_C[d]


@njit(inline="always", error_model="numpy")
def _score(multiply: int, a: np.float32, b: np.float32, c: np.float32) -> np.float32:
    half = np.float32(0.5)
    if multiply:
        return (half + half * b) * (half + half * c) / (half + half * a + np.float32(1e-6))
    return b - a + c
