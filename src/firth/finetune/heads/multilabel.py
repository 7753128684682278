"""Any number of labels for each row: a sigmoid for each label. It starts by predicting each label's share.

Shapes: B rows of width D; C labels.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from firth.finetune.heads.base import LinearHead
from firth.training.records import Sums


class MultilabelHead(LinearHead):
    def __init__(self, width: int, labels: Sequence[str], counts_C: np.ndarray, rows: int) -> None:
        self.log_odds_C = np.log((counts_C + 0.5) / (rows - counts_C + 0.5))
        super().__init__(width, self.log_odds_C)
        self.labels = list(labels)

    def forward(self, vector_BD: Tensor) -> Tensor:
        """The log-odds of each label, as BC."""
        return self.logits(vector_BD)

    def loss(self, output: Tensor, labels: Sequence[Sequence[str]]) -> Tensor:
        return F.binary_cross_entropy_with_logits(output, self._truth(labels).float(), reduction="sum")

    def chance_loss(self) -> float:
        return 2 * len(self.labels) * math.log(2)

    def evaluate(self, output: Tensor, labels: Sequence[Sequence[str]], count: bool) -> Sums:
        truth_BC, guess_BC = self._truth(labels), output > 0
        return {
            "nll": (self.loss(output, labels), len(labels)),
            "unigram_nll": (
                self.loss(output.new_tensor(self.log_odds_C).expand_as(output), labels),
                len(labels),
            ),
            "accuracy": ((truth_BC == guess_BC).all(1).sum(), len(labels)),
            "f1": (2 * (truth_BC & guess_BC).sum(), truth_BC.sum() + guess_BC.sum()),
        }

    def _truth(self, labels: Sequence[Sequence[str]]) -> Tensor:
        return torch.tensor(
            [[label in own for label in self.labels] for own in labels], device=self.weight.device
        )
