"""The plain records that pass between a model and the code that trains it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from lightning import Callback, Trainer
from torch import Tensor

from firth.training.callbacks.metrics import MetricsLog

SHOWN_TOKENS = 2000
GRADIENT_HOOKS = ("on_after_backward", "on_before_optimizer_step")


class Setup(NamedTuple):
    """What a model's automatic settings may depend on."""

    device: str = "cpu"  # or "auto", which leaves the choice to the model
    ranks: int = 1
    precision: str = "32-true"
    gradient_user: str | None = None  # a setting or a callback that works on the gradients

    @classmethod
    def of(cls, trainer: Trainer) -> "Setup":
        user = gradient_user(vars(trainer), trainer.callbacks)  # type: ignore[attr-defined]
        return cls(trainer.strategy.root_device.type, trainer.world_size, trainer.precision, user)


def gradient_user(trainer_arguments: Mapping[str, Any], callbacks: Iterable[Callback]) -> str | None:
    if trainer_arguments.get("gradient_clip_val"):
        return "trainer.gradient_clip_val"
    if (trainer_arguments.get("accumulate_grad_batches") or 1) > 1:
        return "trainer.accumulate_grad_batches"
    for kind in map(type, callbacks):
        hooks = (getattr(kind, name) is not getattr(Callback, name) for name in GRADIENT_HOOKS)
        if any(hooks) and not issubclass(kind, MetricsLog):  # which only reads the rate there
            return kind.__name__
    return None


class Step(NamedTuple):
    """The outcome of a training batch."""

    loss: Tensor  # to minimise: the ranks' losses add up to that of the batch
    loss_sum: Tensor | float  # over this rank's predictions, for the log
    predictions: Tensor | int  # of all the ranks
    tokens: int  # of the corpus, likewise


class Showcase(NamedTuple):
    """What a run's report and its trackers show of a trained model."""

    examples: list[dict[str, str]]  # the rows of a small table
    tokens: list[str]  # up to SHOWN_TOKENS of the most frequent ones
    vectors: np.ndarray  # a row for each of them
    exhibits: dict[str, Any]  # further parts of the report, by their kind
