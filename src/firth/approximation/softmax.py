"""The full softmax: P(w | h) = exp(u_w . h) / sum over the vocabulary of exp(u_v . h)."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from firth.approximation.base import Approximation


class Softmax(Approximation):
    scores_every_token = True

    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        target_BNT = target_BT[:, None].expand(-1, hidden_BND.shape[1], -1)
        if not hidden_BND.is_cpu or torch.is_autocast_enabled("cpu"):
            return -self.log_probs(hidden_BND).gather(2, target_BNT)
        loss_XT = _InPlace.apply(hidden_BND.flatten(0, 1), self.weight, self.bias, target_BNT.flatten(0, 1))
        return loss_XT.view(target_BNT.shape)

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        return F.linear(hidden_BD, self.weight, self.bias).log_softmax(-1, dtype=self.weight.dtype)


class _InPlace(torch.autograd.Function):
    """The same loss in one array of X by V scores, where autograd takes four. Fresh memory is slow on a CPU.

    The gradient of -log P(w) at the scores is P, less 1 at w.
    """

    @staticmethod
    def forward(
        context: Any, hidden_XD: Tensor, weight_VD: Tensor, bias_V: Tensor | None, target_XT: Tensor
    ) -> Tensor:
        score_XV = F.linear(hidden_XD, weight_VD, bias_V)
        score_XV -= score_XV.amax(1, keepdim=True)
        picked_XT = score_XV.gather(1, target_XT)
        total_X1 = score_XV.exp_().sum(1, keepdim=True)
        context.save_for_backward(hidden_XD, weight_VD, target_XT, score_XV, total_X1)
        return total_X1.log() - picked_XT

    @staticmethod
    def backward(context: Any, gradient_XT: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        hidden_XD, weight_VD, target_XT, exp_XV, total_X1 = context.saved_tensors
        gradient_XV = exp_XV.mul_(gradient_XT.sum(1, keepdim=True) / total_X1).scatter_add_(
            1, target_XT, -gradient_XT
        )
        bias_V = gradient_XV.sum(0) if context.needs_input_grad[2] else None
        return gradient_XV @ weight_VD, gradient_XV.T @ hidden_XD, bias_V, None
