"""The full softmax: P(w | h) = exp(u_w . h) / sum over the vocabulary of exp(u_v . h).

Shapes: as in `base.py`, with X = B N vectors.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from firth.approximation.base import Approximation
from firth.kernels.linear import linear

# Fewer vectors at once would leave the matrix products waiting for memory.
_FEWEST_VECTORS, _SCORES_ON_A_CPU, _SCORES_ON_A_GPU = 256, 1 << 22, 1 << 27


class Softmax(Approximation):
    scores_every_token = True

    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        return -self.log_probs(hidden_BND).gather(2, target_BT[:, None].expand(-1, hidden_BND.shape[1], -1))

    def total_loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
        counted_BNT: Tensor | None = None,
    ) -> Tensor:
        if (type(self).loss, type(self).log_probs) != (Softmax.loss, Softmax.log_probs):  # a subclass's own
            return super().total_loss(hidden_BND, target_BT, window_BW, key_B, counted_BNT)
        target_XT = target_BT.repeat_interleave(hidden_BND.shape[1], 0)
        counted_XT = torch.ones_like(target_XT) if counted_BNT is None else counted_BNT.flatten(0, 1)
        return _InChunks.apply(hidden_BND.flatten(0, 1), self.weight, self.bias, target_XT, counted_XT)

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        return linear(hidden_BD, self.weight, self.bias).log_softmax(-1, dtype=self.weight.dtype)

    def offsets(self) -> Tensor:
        return self.weight.new_zeros(len(self.weight)) if self.bias is None else self.bias


class _InChunks(torch.autograd.Function):
    """The summed loss, a few vectors at a time. Their gradient is taken at once, so that no scores need be kept.

    The gradient of -log P(w) at the scores is P, less 1 at w. With c targets, it is c times their mean.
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
        grad_weight_VD, grad_bias_V = (
            torch.empty_like(weight_VD),
            None if bias_V is None else torch.zeros_like(bias_V),
        )
        size = max(
            _FEWEST_VECTORS, (_SCORES_ON_A_CPU if hidden_XD.is_cpu else _SCORES_ON_A_GPU) // len(weight_VD)
        )
        chunks = max(1, round(len(hidden_XD) / size))
        parts = (
            x.tensor_split(chunks) for x in (hidden_XD, target_XT, counted_XT.to(loss.dtype), grad_hidden_XD)
        )
        for chunk, (h_XD, target_XT, counted_XT, grad_h_XD) in enumerate(zip(*parts, strict=True)):
            score_XV = F.linear(h_XD, weight_VD, bias_V)
            product = score_XV.dtype  # lower than the weights', under autocast
            score_XV = score_XV.to(loss.dtype)
            torch.log_softmax(score_XV, 1, out=score_XV)
            loss -= (score_XV.gather(1, target_XT) * counted_XT).sum()

            c_X1 = counted_XT.sum(1, keepdim=True)
            score_XV.exp_().scatter_add_(1, target_XT, -counted_XT / c_X1.where(c_X1 != 0, 1))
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
        parts = vars(context).pop("gradients")  # autograd copies a gradient to which anything else refers
        return *(None if part is None else part.mul_(scale) for part in parts), None, None
