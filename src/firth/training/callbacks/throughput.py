"""Counts the tokens that a model has trained on, and the seconds that its steps took."""

import time
from typing import TYPE_CHECKING, Any

import torch
from lightning import Trainer

from firth.training.callbacks.base import StandardCallback

if TYPE_CHECKING:
    from firth.training.module import BaseModule


class Throughput(StandardCallback):
    """Each training step starts the clock. Validation and saving a checkpoint stop it."""

    def __init__(self) -> None:
        self.tokens, self._banked, self._device = 0, 0.0, torch.device("cpu")
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        return self._banked + (0 if self._started is None else time.perf_counter() - self._started)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0

    def stop(self, *args: Any, **kwargs: Any) -> None:
        """Stop the clock until the next step."""
        if self._device.type != "cpu":  # its queue may still hold steps
            torch.accelerator.synchronize(self._device)
        self._banked, self._started = self.seconds, None

    on_validation_start = on_train_end = stop

    def state_dict(self) -> dict[str, Any]:
        self.stop()
        return {"tokens": self.tokens, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tokens, self._banked = state_dict["tokens"], state_dict["seconds"]

    def on_train_batch_start(self, trainer: Trainer, model: "BaseModule", *_: Any) -> None:
        self._device, self._started = model.device, self._started or time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, model: "BaseModule", *_: Any) -> None:
        if model.last_step:
            self.tokens += model.last_step.tokens
