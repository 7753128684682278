"""The interface of an engine, which takes the training steps of a word2vec model."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import torch
from lightning import LightningModule

from firth.training.optimizers import Factory, configure_for_trial
from firth.training.records import GRADIENT_HOOKS, Setup, Step
from firth.word2vec.data import SpanBatch

if TYPE_CHECKING:
    from firth.word2vec.module import Word2Vec

GRADIENT_METHODS = ("backward", "configure_gradient_clipping", *GRADIENT_HOOKS)


class Engine(ABC):
    """The base class of the engines. An instance lives from the start of a fit to its end."""

    name: ClassVar[str]  # its value of `model.engine`
    uses_autograd: ClassVar[bool]
    prefers_cpu: ClassVar[bool] = False

    def __init__(self, model: "Word2Vec") -> None:
        self.model = model

    @classmethod
    def is_for(cls, model: "Word2Vec", setup: Setup) -> bool:
        """Return whether this engine is meant for the device."""
        return True

    @classmethod
    def unsupported_reason(cls, model: "Word2Vec", setup: Setup) -> str | None:
        """Return why this engine would not compute what the model defines, or None if it would."""
        return None

    @classmethod
    @abstractmethod
    def default_optimizer(cls, model: "Word2Vec", setup: Setup) -> str:
        """Return the default of `model.optimizer`."""

    @classmethod
    @abstractmethod
    def default_batch_size(cls, model: "Word2Vec", optimizer: object, tokens: int, setup: Setup) -> int:
        """Return the size of a step, for a corpus of so many tokens."""

    @classmethod
    def rate_factor(cls, model: "Word2Vec", setup: Setup) -> float:
        """Return the factor by which the default learning rate is raised on this hardware."""
        return 1.0

    @abstractmethod
    def step(self, batch: SpanBatch) -> Step:
        """Return a loss for Lightning to minimise, or else update the tables and return a constant."""

    def trains_both_tables(self) -> bool:
        """Return whether neither table is frozen. A callback may freeze one at any step."""
        return all(table.requires_grad for table in self.model.tables)

    def close(self) -> None:  # noqa: B027 (most engines hold nothing)
        pass


def own_method(model: "Word2Vec", *names: str) -> str | None:
    """Return the first of these methods that a user's subclass overrides."""
    for name in names:
        method = getattr(type(model), name)
        if method is not getattr(LightningModule, name, None) and not method.__module__.startswith("firth."):
            return name
    return None


def trial_optimizer(model: "Word2Vec", default: str | Factory) -> torch.optim.Optimizer | None:
    """Return the optimiser that the model would have under an engine with this `default`."""
    return configure_for_trial(model, optimizer=model.optimizer or default, lr=model.lr or 1.0)
