"""The interface of a head, and the linear layer that the built-in heads share.

Shapes: B rows of width D; C outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.training.records import Sums


class Head(nn.Module, ABC):
    """A task's output layer. Its `forward` turns the encoder's vectors into the `output` that its methods take."""

    @abstractmethod
    def loss(self, output: Tensor, labels: Sequence[Any]) -> Tensor:
        """Return the loss, summed over the predictions."""

    @abstractmethod
    def chance_loss(self) -> float:
        """Return a generous bound on the loss of a model that has learned nothing."""

    @abstractmethod
    def evaluate(self, output: Tensor, labels: Sequence[Any], count: bool) -> Sums:
        """Return the numerator and denominator of each ratio metric. If `count` is true, also update `scores`."""

    def scores(self) -> dict[str, float]:
        """Return the metrics that are not ratios, over the rows that were counted since `reset`."""
        return {}

    def reset(self) -> None:
        pass


class LinearHead(Head):
    def __init__(self, width: int, bias_C: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(len(bias_C), width))
        self.bias = nn.Parameter(torch.tensor(bias_C).float())

    def forward(self, vector_BD: Tensor) -> Tensor:
        """Return the logits in single precision, with the shape (B, C)."""
        return F.linear(vector_BD, self.weight, self.bias).float()

    def exported(self) -> tuple[Tensor, Tensor]:
        """Return the weight and the bias of the equivalent layer in `transformers`."""
        return self.weight, self.bias
