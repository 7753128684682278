"""A rotary layer's two blocks for the few vectors of a decoding step, where PyTorch's overhead dominates.

Shapes: B rows of Q vectors, N new tokens and K keys, of width D; H heads and G key-value heads of width E.
"""

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from firth.fast.linear import products
from firth.fast.transformer.rotary import gate, normalise, turn
from firth.fast.transformer.scalar import FAST, exp_of_minus, f32
from firth.transformer.backbones.rotary import RotaryAttention, RotaryInputs, RotaryLayer


def rms_norm(norm: nn.RMSNorm, x: Tensor) -> Tensor:
    x_XD = _rows(x)
    y_XD = np.empty_like(x_XD)
    normalise(x_XD, norm.weight.numpy(), norm.eps, y_XD, np.empty(len(x_XD), f32))
    return torch.from_numpy(y_XD.reshape(x.shape))


def feed_forward(layer: RotaryLayer, x_BQD: Tensor) -> Tensor:
    gate_XI, value_XI = products(_rows(x_BQD), layer.gate, layer.expand)
    gate(gate_XI, value_XI, inner_XI := np.empty_like(gate_XI))
    return torch.from_numpy(products(inner_XI, layer.contract)[0].reshape(x_BQD.shape))


def attention(block: RotaryAttention, x_BQD: Tensor, content_BND: Tensor, inputs: RotaryInputs) -> Tensor:
    assert inputs.cache is not None
    assert inputs.mask is not None
    if content_BND is x_BQD:
        q, k, v = products(_rows(x_BQD), block.query, block.key, block.value)
    else:
        (q,), (k, v) = (
            products(_rows(x_BQD), block.query),
            products(_rows(content_BND), block.key, block.value),
        )
    q_BQHE = _turned(q.reshape(*x_BQD.shape[:2], -1, block.width), block.query_norm, inputs.query_turn_2BQ1E)
    k_BNGE = _turned(
        k.reshape(*content_BND.shape[:2], -1, block.width), block.key_norm, inputs.key_turn_2BK1E
    )
    k_BKGE, v_BKGE = inputs.cache.append(torch.from_numpy(k_BNGE), torch.from_numpy(v.reshape(k_BNGE.shape)))
    seen_BQHE = _attend(q_BQHE, k_BKGE.numpy(), v_BKGE.numpy(), *(x.numpy() for x in inputs.mask))
    return torch.from_numpy(products(seen_BQHE.reshape(len(q), -1), block.output)[0].reshape(x_BQD.shape))


def _rows(x: Tensor) -> np.ndarray:
    return np.ascontiguousarray(x.numpy()).reshape(-1, x.shape[-1])


def _turned(x_BQHE: np.ndarray, norm: nn.Module, turn_2BQ1E: Tensor) -> np.ndarray:
    if type(norm) is not nn.Identity:
        x_BQHE = norm(torch.from_numpy(x_BQHE)).contiguous().numpy()
    x_XHE = x_BQHE.reshape(-1, *x_BQHE.shape[2:])
    cos_XE, sin_XE = _rows(turn_2BQ1E).reshape(2, len(x_XHE), x_XHE.shape[2])
    turn(x_XHE, cos_XE, sin_XE, f32(1), y_XHE := np.empty_like(x_XHE))
    return y_XHE.reshape(x_BQHE.shape)


@njit(nogil=True, cache=True, fastmath=FAST)
def _attend(
    q_BQHE: np.ndarray, k_BKGE: np.ndarray, v_BKGE: np.ndarray, seen_B1QK: np.ndarray, blind_B1Q1: np.ndarray
) -> np.ndarray:
    (rows, queries, heads, width), (_, keys, groups, _) = q_BQHE.shape, k_BKGE.shape
    if seen_B1QK.shape != (rows, 1, queries, keys):
        raise RuntimeError("The mask does not match the keys in the cache.")
    seen_BQHE, scale = np.zeros(q_BQHE.shape, f32), f32(width**-0.5)
    for row in range(rows):
        k_KGE, v_KGE = np.ascontiguousarray(k_BKGE[row]), np.ascontiguousarray(v_BKGE[row])
        for query in np.flatnonzero(~blind_B1Q1[row, 0, :, 0]):
            visible = np.flatnonzero(seen_B1QK[row, 0, query])
            q_HE, seen_HE, score_HK = (
                q_BQHE[row, query],
                seen_BQHE[row, query],
                np.empty((heads, len(visible)), f32),
            )
            for at, key in enumerate(visible):
                for head in range(heads):
                    score, group = f32(0), head * groups // heads
                    for e in range(width):
                        score += q_HE[head, e] * k_KGE[key, group, e]
                    score_HK[head, at] = score * scale
            for head in range(heads):
                score_K = score_HK[head]
                top = score_K.max()
                for at in range(len(score_K)):
                    score_K[at] = exp_of_minus(top - score_K[at])
                score_K /= score_K.sum()
            for at, key in enumerate(visible):
                for head in range(heads):
                    weight, group = score_HK[head, at], head * groups // heads
                    for e in range(width):
                        seen_HE[head, e] += weight * v_KGE[key, group, e]
    return seen_BQHE
