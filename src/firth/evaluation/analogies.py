"""Word analogies, by 3CosAdd and by 3CosMul (Levy and Goldberg 2014).

With s = (1 + cos) / 2, the two methods answer "a is to b as c is to d" with the word d that maximises

    cos(d, b) - cos(d, a) + cos(d, c)        s(d, b) s(d, c) / (s(d, a) + 1e-6)

Shapes: Q questions; V candidates, with vectors of width D.
"""

import numpy as np

_SCORES_AT_ONCE = 1 << 22


def answered_rightly(unit_VD: np.ndarray, word_V: np.ndarray, question_Q4: np.ndarray) -> np.ndarray:
    """Return whether each method answers each question correctly, with the shape Q2.

    Candidate v is a spelling of the word `word_V[v]`. A question's own three words are not among its answers.
    """
    right = []
    for part_Q4 in np.array_split(question_Q4, 1 + len(question_Q4) * len(word_V) // _SCORES_AT_ONCE):
        a, b, c = unit_VD[part_Q4[:, :3].T] @ unit_VD.T
        score_2QV = np.stack([b - a + c, (1 + b) / 2 * (1 + c) / 2 / ((1 + a) / 2 + 1e-6)])
        score_2QV[:, (part_Q4.T[:3, :, None] == word_V).any(0)] = -np.inf
        right.append((word_V[score_2QV.argmax(2)] == part_Q4[:, 3]) & np.isfinite(score_2QV.max(2)))
    return np.concatenate(right, 1).T
