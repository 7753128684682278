"""The regression head. It predicts standardised labels, so that labels on any scale train alike.

The loss is the standardised squared error. The NLL is that of a normal distribution with the labels' deviation.
Shapes: B rows of a batch; N rows of a validation.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from firth.evaluation.metrics import Gathered
from firth.evaluation.words import pearson, spearman
from firth.finetune.heads.base import LinearHead
from firth.training.records import Sums


class RegressionHead(LinearHead):
    """A head whose output y means `origin + deviation * y`. The origin is `mean`, or 0 for a model with no bias."""

    def __init__(self, width: int, rows: int, mean: float, deviation: float, origin: float) -> None:
        super().__init__(width, np.zeros(1))
        self.rows, self.mean, self.deviation, self.origin = rows, mean, deviation, origin
        self.pairs = Gathered()

    def exported(self) -> tuple[Tensor, Tensor]:
        return self.weight * self.deviation, self.bias * self.deviation + self.origin

    def loss(self, output: Tensor, labels: Sequence[float]) -> Tensor:
        return (output[:, 0] - self._standardise(labels)).square().sum()

    def chance_loss(self) -> float:
        # The bound grows with the data, because a few rows can hold nearly all the variance of the labels.
        return (4 + self.rows / 256) * (1 + ((self.mean - self.origin) / self.deviation) ** 2)

    def evaluate(self, output: Tensor, labels: Sequence[float], count: bool) -> Sums:
        pair_B2 = torch.stack([output[:, 0], self._standardise(labels)], 1)
        self.pairs.update(pair_B2 if count else pair_B2 * math.nan)  # every rank needs something to gather
        squares, rows = self.loss(output, labels), len(labels)
        from_mean = sum(((label - self.mean) / self.deviation) ** 2 for label in labels)
        constant = rows * math.log(self.deviation * math.sqrt(2 * math.pi))
        return {
            "nll": (squares / 2 + constant, rows),
            "unigram_nll": (from_mean / 2 + constant, rows),
            "mse": (squares * self.deviation**2, rows),
        }

    def scores(self) -> dict[str, float]:
        pair_N2 = self.pairs.compute().cpu().double().numpy().reshape(-1, 2)
        ours_N, truth_N = pair_N2[~np.isnan(pair_N2[:, 1])].T
        found = {"pearson": pearson(ours_N, truth_N), "spearman": spearman(ours_N, truth_N)}
        return {name: score or 0.0 for name, score in found.items()}  # a constant correlates with nothing

    def reset(self) -> None:
        self.pairs.reset()

    def _standardise(self, labels: Sequence[float]) -> Tensor:
        values = [(label - self.origin) / self.deviation for label in labels]
        return torch.tensor(values, device=self.weight.device)
