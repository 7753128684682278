"""What a word2vec model asks of an engine."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch

from firth.training.optimizers import configure_for_trial
from firth.training.records import Setup, Step
from firth.word2vec.data import Stretches


class Engine(ABC):
    """An instance lives from the start of a fit to its end."""

    name: ClassVar[str]
    """Its value of `model.engine`."""
    default_optimizer: ClassVar[str]
    uses_autograd: ClassVar[bool]
    prefers_cpu: ClassVar[bool] = False

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def obstacle(cls, model: Any, setup: Setup) -> str | None:
        """Why it would not compute what the model defines, if it would not."""
        return None

    @classmethod
    @abstractmethod
    def default_batch_size(cls, model: Any, corpus_tokens: int, setup: Setup) -> int: ...

    @abstractmethod
    def step(self, batch: Stretches) -> Step:
        """Return a loss for Lightning to minimise, or else update the tables and return a constant."""

    def close(self) -> None:  # noqa: B027 (most engines hold nothing)
        pass


def trial_optimizer(model: Any, default: str) -> torch.optim.Optimizer | None:
    """The model's optimiser, if an engine with this `default` were chosen."""
    return configure_for_trial(model, optimizer=model.optimizer or default, lr=model.lr or 1.0)
