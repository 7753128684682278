"""The head for question answering. It gives each token a start and an end logit, with a softmax over its window.

Shapes: W windows of T tokens; width D.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from firth.finetune.heads.base import LinearHead
from firth.training.records import Sums


class SpansHead(LinearHead):
    def __init__(self, width: int, max_len: int) -> None:
        super().__init__(width, np.zeros(2))
        self.max_len = max_len

    def forward(self, hidden_WTD: Tensor, present_WT: Tensor) -> Tensor:  # type: ignore[override]
        """Return the start and end logits of each token, with the shape (W, T, 2)."""
        return super().forward(hidden_WTD).masked_fill(~present_WT[:, :, None], -math.inf)

    def loss(self, output: Tensor, labels: Sequence[tuple[int, int]]) -> Tensor:
        place_W2 = torch.tensor(labels, dtype=torch.long, device=output.device).view(-1, 2)
        # With three dimensions, this has no deterministic implementation on CUDA.
        return F.cross_entropy(output.transpose(1, 2).flatten(0, 1), place_W2.flatten(), reduction="sum") / 2

    def chance_loss(self) -> float:
        return 2 * math.log(self.max_len)

    def evaluate(self, output: Tensor, labels: Sequence[tuple[int, int]], count: bool) -> Sums:
        uniform = output[:, :, 0].isfinite().sum(1).log().sum()
        return {"nll": (self.loss(output, labels), len(labels)), "unigram_nll": (uniform, len(labels))}
