"""What a model asks of its output layer.

Shapes: B groups, each of N vectors of width D that all predict the same T tokens, out of a vocabulary of V.
Usually N or T is 1. Grouping lets a layer share work: one normaliser for many tokens, or one draw of noise
for many vectors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.core.settings import Configurable
from firth.kernels.rows import RowDots, kernels_apply

_SCORES_AT_ONCE, _BLOCK = 1 << 22, 256


class Approximation(Configurable, nn.Module, ABC):
    """Constructed from its settings. The model calls `build` once it knows the vocabulary."""

    scores_every_token: ClassVar[bool] = False
    """Whether `loss` costs by the vector (so that callers should group tokens) or by the token."""

    sparse = False
    """Whether the gradient of the output vectors that were looked up is a sparse tensor."""

    row_sums: tuple[Tensor, Tensor] | None = None
    """A sum and a mark for each row. While they are set, a backward pass may add that gradient to them instead."""

    inherited = False
    """Whether a trained layer's state will replace what `build` makes."""

    vocabulary_size: int
    weight: nn.Parameter
    bias: nn.Parameter | None

    def __init__(self) -> None:
        super().__init__()
        self.register_parameter("bias", None)

    def default_to(self, **settings: object) -> None:
        """Let the model choose the settings that the user left open."""
        for name, value in self.settings().items():
            if value is None and name in settings:
                setattr(self, name, settings[name])

    def build(self, counts_V: np.ndarray, dim: int, seed: int = 0) -> None:
        """Make the parameters, given how often each token occurs in training."""
        self.vocabulary_size = len(counts_V)
        self.weight = nn.Parameter(torch.zeros(self.rows(), dim))

    def build_empty(self, counts_V: np.ndarray, dim: int) -> None:
        """As `build`, for a layer whose state is about to be loaded."""
        self.build(counts_V, dim)

    def tie(self, embedding_VD: Tensor, log_share_V: Tensor) -> None:
        """Share the model's input vectors, and add a bias that starts by predicting each token's share."""
        assert isinstance(embedding_VD, nn.Parameter)
        self.weight, self.bias = embedding_VD, nn.Parameter(log_share_V.clone())

    def rows(self) -> int:
        """How many output vectors there are."""
        return self.vocabulary_size

    @abstractmethod
    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        """The training loss of each prediction, as BNT.

        `window_BW` lists other tokens that are right for the group, for layers that draw wrong ones.
        A group's draws depend on its integer in `key_B` alone. Without it, they come from torch's generator.
        """

    def total_loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
        counted_BNT: Tensor | None = None,
    ) -> Tensor:
        """The sum of `loss` over the predictions that count, by default all. A layer may find it more cheaply."""
        loss_BNT = self.loss(hidden_BND, target_BT, window_BW, key_B)
        return (loss_BNT if counted_BNT is None else loss_BNT * counted_BNT).sum()

    @abstractmethod
    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        """The exact, normalised log-probability of every token, as BV."""

    def log_prob(self, hidden_BD: Tensor, target_BT: Tensor) -> Tensor:
        """The exact log-probability of the given tokens, as BT, in bounded memory."""
        if (quick_BT := self._log_prob_in_blocks(hidden_BD, target_BT)) is not None:
            return quick_BT
        # Small results between the large arrays would keep the allocator from using their room again.
        result_BT = self.weight.new_empty(target_BT.shape)
        for rows in self._chunks(len(hidden_BD)):
            result_BT[rows] = self.log_probs(hidden_BD[rows]).gather(1, target_BT[rows])
        return result_BT

    def offsets(self) -> Tensor | None:
        """If `log_probs` is the softmax of u_w . h + b_w: each b_w."""
        return None

    def _log_prob_in_blocks(self, hidden_BD: Tensor, target_BT: Tensor) -> Tensor | None:
        """For a large vocabulary on a CPU, with scores that stay in the cache, if `log_probs` agrees on a row."""
        large = len(hidden_BD) * self.vocabulary_size > 4 * _SCORES_AT_ONCE
        if (
            not (large and hidden_BD.is_cpu)
            or torch.is_grad_enabled()
            or (offset_V := self.offsets()) is None
        ):
            return None
        blocks = list(zip(self.weight.split(4 * _BLOCK), offset_V.split(4 * _BLOCK), strict=True))
        log_total_B = torch.cat(
            [
                torch.stack(
                    [F.linear(h_BD, *block).to(offset_V.dtype).logsumexp(1) for block in blocks]
                ).logsumexp(0)
                for h_BD in hidden_BD.split(_BLOCK)
            ]
        )
        score_BT = (self.weight[target_BT] * hidden_BD[:, None]).sum(2) + offset_V[target_BT]
        result_BT = score_BT - log_total_B[:, None]
        defined_1T = self.log_probs(hidden_BD[:1]).gather(1, target_BT[:1])
        return result_BT if (result_BT[:1] - defined_1T).abs().max() < 1e-4 else None

    def judge(self, hidden_BD: Tensor, target_B: Tensor) -> tuple[Tensor, Tensor]:
        """Each target's exact log-probability, and whether it is the likeliest token."""
        log_prob_B, best_B = self.weight.new_empty(target_B.shape), torch.empty_like(target_B)
        for rows in self._chunks(len(hidden_BD)):
            all_BV = self.log_probs(hidden_BD[rows])
            log_prob_B[rows], best_B[rows] = all_BV.gather(1, target_B[rows, None])[:, 0], all_BV.argmax(1)
        return log_prob_B, best_B == target_B

    def figures(self) -> dict[str, float]:
        """Facts about the layer, which a validation logs beside its scores."""
        return {}

    def chance_loss(self) -> float:
        """The loss while every score is zero: a run far above it has diverged."""
        return math.log(self.vocabulary_size)

    def binary_loss(self, hidden_BND: Tensor, row_BTM: Tensor, sign_BTM: Tensor) -> Tensor:
        """The sum over M yes-or-no decisions of -log sigmoid(sign * score), as BNT. Sign 0 is padding."""
        if self.sparse and kernels_apply(hidden_BND, self.weight):
            score_BNX = RowDots.apply(hidden_BND, self.weight, row_BTM.flatten(1), lambda: self.row_sums)
        else:
            score_BNX = _Dots.apply(
                hidden_BND, F.embedding(row_BTM.flatten(1), self.weight, sparse=self.sparse)
            )
        score_BNTM = score_BNX.unflatten(2, row_BTM.shape[1:])
        if self.bias is not None:
            score_BNTM = score_BNTM + F.embedding(row_BTM, self.bias[:, None]).squeeze(3)[:, None]
        sign_BNTM = sign_BTM[:, None].to(self.weight.dtype).expand_as(score_BNTM).contiguous()  # for speed
        return -(F.logsigmoid(sign_BNTM * score_BNTM) * sign_BNTM.abs()).sum(3)

    def _chunks(self, rows: int) -> Iterator[slice]:
        size = max(16, _SCORES_AT_ONCE // self.vocabulary_size)
        return (slice(start, start + size) for start in range(0, rows, size))


class _Dots(torch.autograd.Function):
    """`a @ b.mT`. Autograd would give b's gradient transposed, and copying it back takes as long as finding it."""

    @staticmethod
    def forward(context: Any, a_BND: Tensor, b_BXD: Tensor) -> Tensor:
        context.save_for_backward(a_BND, b_BXD)
        return a_BND @ b_BXD.mT

    @staticmethod
    def backward(context: Any, grad_BNX: Tensor) -> tuple[Tensor, Tensor]:
        a_BND, b_BXD = (x.to(grad_BNX.dtype) for x in context.saved_tensors)
        return grad_BNX @ b_BXD, grad_BNX.mT @ a_BND
