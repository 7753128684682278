"""One label for each row: a linear layer and a softmax. It starts by predicting each label's share.

Shapes: B rows of width D; C classes.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from firth.finetune.heads.base import Head
from firth.training.learner import Sums


class ClassesHead(Head):
    def __init__(self, width: int, labels: Sequence[str], counts_C: np.ndarray) -> None:
        super().__init__()
        self.classes = {label: number for number, label in enumerate(labels)}
        self.log_share_C = np.log(counts_C / counts_C.sum())
        self.weight = nn.Parameter(torch.zeros(len(counts_C), width))
        self.bias = nn.Parameter(torch.tensor(self.log_share_C).float())
        self.metrics = MetricCollection(
            {
                "accuracy": MulticlassAccuracy(len(counts_C), average="micro"),
                "f1": MulticlassF1Score(len(counts_C)),
            },
            compute_groups=False,
        )

    def forward(self, vector_BD: Tensor) -> Tensor:
        """The log-probabilities of the labels, as BC."""
        return F.linear(vector_BD, self.weight, self.bias).log_softmax(1, dtype=torch.float32)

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
