"""An attention kernel for the few queries of a decoding step, where PyTorch's overhead per operation dominates.

Shapes: B rows of Q queries and K keys, in H heads of width E; R distances.
"""

import numpy as np
from numba import njit

from firth.fast.transformer.scalar import FAST, exp_of_minus, f32


@njit(nogil=True, cache=True, fastmath=FAST)
def attend_few(
    q_BQHE: np.ndarray,
    k_BKHE: np.ndarray,
    v_BKHE: np.ndarray,
    r_RHE: np.ndarray,
    bias_2HE: np.ndarray,
    distance_BQK: np.ndarray,
    masked_BQK: np.ndarray,
) -> np.ndarray:
    (rows, queries, heads, width), keys = q_BQHE.shape, k_BKHE.shape[1]
    if distance_BQK.size and not 0 <= distance_BQK.min() <= distance_BQK.max() < len(r_RHE):
        raise IndexError("A distance has no sinusoid.")
    seen_BQHE, r_RHE = np.zeros(q_BQHE.shape, f32), np.ascontiguousarray(r_RHE)
    score_HK, scale = np.empty((heads, keys), f32), f32(width**-0.5)
    for row in range(rows):
        k_KHE, v_KHE = np.ascontiguousarray(k_BKHE[row]), np.ascontiguousarray(v_BKHE[row])
        for query in range(queries):
            visible = np.flatnonzero(~masked_BQK[row, query])
            if not len(visible):
                continue
            content_HE = (q_BQHE[row, query] + bias_2HE[0]) * scale
            position_HE = (q_BQHE[row, query] + bias_2HE[1]) * scale
            for at, key in enumerate(visible):
                distance = distance_BQK[row, query, key]
                for head in range(heads):
                    score = f32(0)
                    for e in range(width):
                        score += content_HE[head, e] * k_KHE[key, head, e]
                        score += position_HE[head, e] * r_RHE[distance, head, e]
                    score_HK[head, at] = score
            for head in range(heads):
                score_K = score_HK[head, : len(visible)]
                top = score_K.max()
                for at in range(len(score_K)):
                    score_K[at] = exp_of_minus(top - score_K[at])
                score_K /= score_K.sum()
            seen_HE = seen_BQHE[row, query]
            for at, key in enumerate(visible):
                for head in range(heads):
                    weight = score_HK[head, at]
                    for e in range(width):
                        seen_HE[head, e] += weight * v_KHE[key, head, e]
    return seen_BQHE
