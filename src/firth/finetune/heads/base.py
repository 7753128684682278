"""What a fine-tuned model asks of its head.

Shapes: B rows of width D.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from firth.training.learner import Sums


class Head(nn.Module, ABC):
    """Its `forward` turns the encoder's vectors into the outputs that these methods take."""

    @abstractmethod
    def loss(self, output: Tensor, labels: Sequence[Any]) -> Tensor:
        """Summed over the rows."""

    @abstractmethod
    def chance_loss(self) -> float: ...

    @abstractmethod
    def evaluate(self, output: Tensor, labels: Sequence[Any], count: bool) -> Sums:
        """The sums of the scores that are means. With `count`, the rows also enter `scores`."""

    @abstractmethod
    def scores(self) -> dict[str, float]:
        """Those that are not means, over the rows that were counted since `reset`."""

    @abstractmethod
    def reset(self) -> None: ...
