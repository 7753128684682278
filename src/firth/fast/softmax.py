"""The loss and the log-probabilities of a softmax, computed in chunks that fit in the cache.

Shapes: as in `approximation/base.py`, with X = B N vectors.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional as F

from firth.approximation import Approximation, NegativeSampling
from firth.approximation.base import SCORES_AT_ONCE
from firth.fast.native import across_threads
from firth.fast.transformer.scalar import FAST, exp_of_minus, f32, larger

# Fewer vectors at once would leave the matrix products waiting for memory.
_FEWEST_VECTORS, _SCORES_ON_A_CPU, _SCORES_ON_A_GPU = 256, 1 << 22, 1 << 27
_WORDS_IN_A_BLOCK = 4096


def total_loss(
    layer: Approximation,
    hidden_BND: Tensor,
    target_BT: Tensor,
    window_BW: Tensor | None = None,
    key_B: Tensor | None = None,
    counted_BNT: Tensor | None = None,
) -> Tensor:
    """Compute `Softmax.total_loss` without keeping the scores for the backward pass."""
    target_XT = target_BT.repeat_interleave(hidden_BND.shape[1], 0)
    counted_XT = torch.ones_like(target_XT) if counted_BNT is None else counted_BNT.flatten(0, 1)
    return _InChunks.apply(hidden_BND.flatten(0, 1), layer.weight, layer.bias, target_XT, counted_XT)


def log_prob(layer: Approximation, hidden_BD: Tensor, target_BT: Tensor) -> Tensor:
    """Compute `log_prob` for a softmax or negative sampling, in blocks of a large vocabulary on a CPU."""
    is_large = len(hidden_BD) * layer.vocabulary_size > 4 * SCORES_AT_ONCE
    if not (is_large and hidden_BD.is_cpu) or torch.is_grad_enabled():
        return type(layer).log_prob(layer, hidden_BD, target_BT)
    offset_V = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
    if isinstance(layer, NegativeSampling):
        offset_V = offset_V + layer.log_noise()
    blocks = list(zip(layer.weight.split(_WORDS_IN_A_BLOCK), offset_V.split(_WORDS_IN_A_BLOCK), strict=True))

    def log_total(h_BD: Tensor) -> Tensor:
        totals = [F.linear(h_BD, *block).to(offset_V.dtype).logsumexp(1) for block in blocks]
        return torch.stack(totals).logsumexp(0)

    log_total_B = torch.cat(list(map(log_total, hidden_BD.split(2 * _FEWEST_VECTORS))))
    return (layer.weight[target_BT] * hidden_BD[:, None]).sum(2) + offset_V[target_BT] - log_total_B[:, None]


class _InChunks(torch.autograd.Function):
    """Computes the summed loss and its gradient together, a chunk of vectors at a time, so no scores are kept.

    The gradient of -log P(w) with respect to the scores is P - onehot(w). For c targets, it is c times the mean.
    """

    @staticmethod
    def forward(
        context: Any,
        hidden_XD: Tensor,
        weight_VD: Tensor,
        bias_V: Tensor | None,
        target_XT: Tensor,
        counted_XT: Tensor,
    ) -> Tensor:
        loss, grad_hidden_XD = weight_VD.new_zeros(()), torch.empty_like(hidden_XD)
        grad_weight_VD = torch.empty_like(weight_VD)
        grad_bias_V = torch.zeros_like(bias_V) if bias_V is not None and bias_V.requires_grad else None
        most_scores = _SCORES_ON_A_CPU if hidden_XD.is_cpu else _SCORES_ON_A_GPU
        chunks = max(1, round(len(hidden_XD) / max(_FEWEST_VECTORS, most_scores // len(weight_VD))))
        counted_XT = counted_XT.to(loss.dtype)
        parts = (x.tensor_split(chunks) for x in (hidden_XD, target_XT, counted_XT, grad_hidden_XD))
        for chunk, (h_XD, target_XT, counted_XT, grad_h_XD) in enumerate(zip(*parts, strict=True)):
            score_XV = h_XD @ weight_VD.T
            product = score_XV.dtype  # under autocast, this has a lower precision than the weights
            score_XV = score_XV.to(loss.dtype)
            in_place = _softmax_on_a_cpu if score_XV.is_cpu and loss.dtype == torch.float32 else _softmax
            c_X1 = counted_XT.sum(1, keepdim=True)
            loss -= (in_place(score_XV, bias_V, target_XT) * counted_XT).sum()
            score_XV.scatter_add_(1, target_XT, -counted_XT / c_X1.where(c_X1 != 0, 1))
            if grad_bias_V is not None:
                grad_bias_V.addmv_(score_XV.T, c_X1[:, 0])
            score_XV = score_XV.to(product)
            grad_h_XD.copy_(score_XV @ weight_VD * c_X1)
            if product == loss.dtype:
                grad_weight_VD.addmm_(score_XV.T, h_XD * c_X1, beta=bool(chunk))
            else:
                (grad_weight_VD.add_ if chunk else grad_weight_VD.copy_)(score_XV.T @ (h_XD * c_X1))
            del score_XV
        context.gradients = grad_hidden_XD, grad_weight_VD, grad_bias_V
        return loss

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        parts = vars(context).pop("gradients")  # autograd would copy a gradient that is still referenced
        return *(None if part is None else part.mul_(scale) for part in parts), None, None


def _softmax(score_XV: Tensor, bias_V: Tensor | None, target_XT: Tensor) -> Tensor:
    """Replace the scores with the softmax of scores + bias, and return the log-probabilities of the targets."""
    torch.log_softmax(score_XV if bias_V is None else score_XV.add_(bias_V), 1, out=score_XV)
    log_prob_XT = score_XV.gather(1, target_XT)
    score_XV.exp_()
    return log_prob_XT


def _softmax_on_a_cpu(score_XV: Tensor, bias_V: Tensor | None, target_XT: Tensor) -> Tensor:
    """Compute `_softmax` a row at a time, while that row is in the cache."""
    bias_V = score_XV.new_zeros(score_XV.shape[1]) if bias_V is None else bias_V.detach().contiguous()
    own_XT, log_total_X = score_XV.gather(1, target_XT) + bias_V[target_XT], score_XV.new_empty(len(score_XV))
    scores, bias, log_totals = score_XV.numpy(), bias_V.numpy(), log_total_X.numpy()
    across_threads(lambda at: _normalise(scores[at], bias, log_totals[at]), *scores.shape)
    return own_XT - log_total_X[:, None]


@njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy")
def _normalise(score_XV: np.ndarray, bias_V: np.ndarray, log_total_X: np.ndarray) -> None:
    for x in range(len(score_XV)):
        score_V, top, total = score_XV[x], f32(-3e38), f32(0)
        for v in range(len(score_V)):
            score_V[v] += bias_V[v]
            top = larger(top, score_V[v])
        for v in range(len(score_V)):
            score_V[v] = exp_of_minus(top - score_V[v])
            total += score_V[v]
        share, log_total_X[x] = f32(1) / total, top + np.log(total)
        for v in range(len(score_V)):
            score_V[v] *= share
