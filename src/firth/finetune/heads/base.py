"""What a fine-tuned model asks of its head, which is one linear layer.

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
    """Its `forward` turns the encoder's vectors into the outputs that these methods take."""

    @abstractmethod
    def loss(self, output: Tensor, labels: Sequence[Any]) -> Tensor:
        """Summed over the predictions."""

    @abstractmethod
    def chance_loss(self) -> float: ...

    @abstractmethod
    def evaluate(self, output: Tensor, labels: Sequence[Any], count: bool) -> Sums:
        """The sums of the scores that are ratios. With `count`, the rows also enter `scores`."""

    def scores(self) -> dict[str, float]:
        """Those that are not ratios, over the rows that were counted since `reset`."""
        return {}

    def reset(self) -> None:
        pass


class LinearHead(Head):
    def __init__(self, width: int, bias_C: np.ndarray) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(len(bias_C), width))
        self.bias = nn.Parameter(torch.tensor(bias_C).float())

    def logits(self, vector_BD: Tensor) -> Tensor:
        return F.linear(vector_BD, self.weight, self.bias).float()

    def exported(self) -> tuple[Tensor, Tensor]:
        """The weight and the bias of a layer whose outputs mean what they do in `transformers`."""
        return self.weight, self.bias
