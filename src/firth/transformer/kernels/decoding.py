"""`attend` for the few queries of a decoding step, where PyTorch spends its time starting twenty small operations.

Shapes: B rows of Q queries and K keys, in H heads of width E; R distances.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from firth.transformer import kernels
from firth.transformer.kernels.scalar import FAST, exp_of_minus, f32

log = logging.getLogger(__name__)

_FEW_QUERIES, _SIZES, _TOLERANCE = 8, (1.0, 6.0), 1e-3
_verdicts: dict[object, tuple[bool, int]] = {}  # for a formula and its heads: whether it agrees, and how far


def attend_few(formula: Callable[..., Tensor], inputs: Any, dropout_p: float, *tensors: Tensor) -> Tensor:
    """The result of `formula`. The kernel gives it only once the two have agreed at every distance in reach."""
    q_BQHE, k_BKHE, _, r_RHE, *_ = tensors
    if (
        q_BQHE.shape[0] * q_BQHE.shape[1] > _FEW_QUERIES
        or not (torch.is_inference_mode_enabled() and kernels.apply_to(q_BQHE))
        or dropout_p
        or inputs.other_segment_BQK is not None
    ):
        return formula(inputs, dropout_p, *tensors)
    key = formula, q_BQHE.shape[2:], k_BKHE.shape[2:]
    agrees, reach = _verdicts.get(key, (True, 0))
    if agrees and reach < len(r_RHE):
        agrees, _ = _verdicts[key] = _agrees(formula, inputs, *tensors), len(r_RHE)
        if not agrees:
            log.warning(
                "The decoding kernel does not compute this model's formula, so the formula runs instead"
            )
    return _attend(inputs, *tensors) if agrees else formula(inputs, dropout_p, *tensors)


def _agrees(formula: Callable[..., Tensor], inputs: Any, *tensors: Tensor) -> bool:
    """On random vectors, small and large. One query sees a key at each distance, one some, and one none."""
    q_BQHE, k_BKHE, v_BKHE, r_RHE, bias_2HE, segment_BQH = tensors
    keys, generator = len(r_RHE), torch.Generator().manual_seed(0)
    probe = inputs._replace(
        distance_BQK=torch.arange(keys).flip(0).repeat(1, 3, 1),
        masked_BQK=torch.rand(1, 3, keys, generator=generator) < torch.tensor([[0.0], [0.5], [1.0]]),
    )
    shapes = [(1, length, *x.shape[2:]) for length, x in ((3, q_BQHE), (keys, k_BKHE), (keys, v_BKHE))]
    for size in _SIZES:
        vectors = [size * torch.randn(s, generator=generator) for s in (*shapes, r_RHE.shape, bias_2HE.shape)]
        vectors.append(segment_BQH)
        try:
            expected, found = formula(probe, 0.0, *vectors), _attend(probe, *vectors)
            if not (found - expected).norm() <= _TOLERANCE * expected.norm():
                return False
        except Exception:  # an edit may have changed what the two are given
            return False
    return True


def _attend(
    inputs: Any, q_BQHE: Tensor, k_BKHE: Tensor, v_BKHE: Tensor, r_RHE: Tensor, bias_2HE: Tensor, _: Tensor
) -> Tensor:
    tensors = q_BQHE, k_BKHE, v_BKHE, r_RHE, bias_2HE, inputs.distance_BQK, inputs.masked_BQK
    return torch.from_numpy(_attend_arrays(*[tensor.numpy() for tensor in tensors]))


@njit(nogil=True, cache=True, fastmath=FAST)
def _attend_arrays(
    q_BQHE: np.ndarray,
    k_BKHE: np.ndarray,
    v_BKHE: np.ndarray,
    r_RHE: np.ndarray,
    bias_2HE: np.ndarray,
    distance_BQK: np.ndarray,
    masked_BQK: np.ndarray,
) -> np.ndarray:
    (rows, queries, heads, width), keys = q_BQHE.shape, k_BKHE.shape[1]
    if not (  # compiled code checks no index
        k_BKHE.shape == v_BKHE.shape == (rows, keys, heads, width)
        and r_RHE.shape[1:] == (heads, width)
        and distance_BQK.shape == masked_BQK.shape == (rows, queries, keys)
    ):
        raise RuntimeError("The shapes do not fit together.")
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
