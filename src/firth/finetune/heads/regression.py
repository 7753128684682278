"""A number for each row. The layer works in units of the training labels' deviation, so any scale trains alike.

The loss is the squared error in those units. The NLL is that of a normal distribution with the same deviation.
Shapes: B rows of width D.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchmetrics import CatMetric

from firth.evaluation.words import pearson, spearman
from firth.finetune.heads.base import LinearHead
from firth.training.records import Sums


class RegressionHead(LinearHead):
    """`origin` is the prediction for an output of zero: the `mean`, unless the model can have no bias."""

    def __init__(self, width: int, rows: int, mean: float, deviation: float, origin: float) -> None:
        super().__init__(width, np.zeros(1))
        self.rows, self.mean, self.deviation, self.origin = rows, mean, deviation, origin
        self.pairs = CatMetric(nan_strategy="disable")

    def forward(self, vector_BD: Tensor) -> Tensor:
        """As B1, in its own units."""
        return self.logits(vector_BD)

    def values(self, output: Tensor) -> list[float]:
        return [self.origin + self.deviation * value for value in output[:, 0].tolist()]

    def exported(self) -> tuple[Tensor, Tensor]:
        return self.weight * self.deviation, self.bias * self.deviation + self.origin

    def loss(self, output: Tensor, labels: Sequence[float]) -> Tensor:
        return (output[:, 0] - self._in_units(labels)).square().sum()

    def chance_loss(self) -> float:
        """A few rows can hold nearly all the variance of the labels."""
        return (4 + self.rows / 256) * (1 + ((self.mean - self.origin) / self.deviation) ** 2)

    def evaluate(self, output: Tensor, labels: Sequence[float], count: bool) -> Sums:
        pair_B2 = torch.stack([output[:, 0], self._in_units(labels)], 1)
        self.pairs.update(
            pair_B2 if count else pair_B2 * math.nan
        )  # every rank must have something to gather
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

    def _in_units(self, labels: Sequence[float]) -> Tensor:
        values = [(label - self.origin) / self.deviation for label in labels]
        return torch.tensor(values, device=self.weight.device)
