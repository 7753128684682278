"""A new approximation: two softmaxes in a row (Goodman 2001). Token w belongs to the class w mod C.

    P(w | h) = P(class of w | h) P(w | its class, h)

Shapes: B groups of N vectors of width D, which predict T tokens; C classes of up to S tokens, V in all.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.approximation import Approximation


class Classes(Approximation):
    def __init__(self, classes: int = 64) -> None:
        super().__init__()
        self.classes = classes

    def build(self, counts_V: np.ndarray, dim: int, seed: int = 0) -> None:
        super().build(counts_V, dim, seed)
        self.classes = min(self.classes, len(counts_V))
        self.size = -(-len(counts_V) // self.classes)
        self.class_CD = nn.Parameter(torch.zeros(self.classes, dim))

    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        class_BT, place_BT = target_BT % self.classes, target_BT // self.classes
        member_BTS = class_BT[:, :, None] + self.classes * torch.arange(self.size, device=target_BT.device)
        absent_BTS, member_BTS = member_BTS >= self.vocabulary_size, member_BTS % self.vocabulary_size
        score_NBTS = torch.einsum("bnd,btsd->nbts", hidden_BND, F.embedding(member_BTS, self.weight))
        if self.bias is not None:
            score_NBTS = score_NBTS + self.bias[member_BTS]
        within_NBTS = score_NBTS.masked_fill(absent_BTS, -torch.inf).log_softmax(3)
        within_BNT = within_NBTS.take_along_dim(place_BT[None, :, :, None], 3)[..., 0].transpose(0, 1)
        return -within_BNT - (hidden_BND @ self.class_CD.T).log_softmax(2).take_along_dim(
            class_BT[:, None], 2
        )

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        spare = self.size * self.classes - self.vocabulary_size
        score_BV = F.pad(F.linear(hidden_BD, self.weight, self.bias), (0, spare), value=-torch.inf)
        within_BSC = score_BV.unflatten(1, (self.size, self.classes)).log_softmax(1)
        class_B1C = (hidden_BD @ self.class_CD.T).log_softmax(1)[:, None]
        return (within_BSC + class_B1C).flatten(1)[:, : self.vocabulary_size]
