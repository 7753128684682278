"""One label for each row: a linear layer and a softmax. It starts by predicting each label's share.

Shapes: B rows of width D; C classes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from firth.finetune.heads.base import LinearHead
from firth.training.records import Sums


class ClassesHead(LinearHead):
    def __init__(self, width: int, labels: Sequence[str], counts_C: np.ndarray) -> None:
        self.log_share_C = np.log(counts_C / counts_C.sum())
        super().__init__(width, self.log_share_C)
        self.classes = {label: number for number, label in enumerate(labels)}
        self.metrics = MetricCollection(
            {
                "accuracy": MulticlassAccuracy(len(counts_C), average="micro"),
                "f1": MulticlassF1Score(len(counts_C)),
            },
            compute_groups=False,
        )

    def forward(self, vector_BD: Tensor) -> Tensor:
        """The log-probabilities of the labels, as BC."""
        return self.logits(vector_BD).log_softmax(1)

    def loss(self, output: Tensor, labels: Sequence[str]) -> Tensor:
        return F.nll_loss(output, self._numbers(labels), reduction="sum")

    def chance_loss(self) -> float:
        return 2 * float(np.log(len(self.classes)))  # it starts well below chance, and a fine-tuning is bumpy

    def evaluate(self, output: Tensor, labels: Sequence[str], count: bool) -> Sums:
        if count:
            self.metrics.update(output.argmax(1), self._numbers(labels))
        unigram_nll = -float(sum(self.log_share_C[self.classes[label]] for label in labels))
        return {"nll": (self.loss(output, labels), len(labels)), "unigram_nll": (unigram_nll, len(labels))}

    def scores(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.metrics.compute().items()}

    def reset(self) -> None:
        self.metrics.reset()

    def _numbers(self, labels: Sequence[str]) -> Tensor:
        return torch.tensor([self.classes[label] for label in labels], device=self.weight.device)
