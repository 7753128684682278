"""Counts the tokens that a model has trained on, and the seconds that its steps took."""

from typing import Any

from lightning import Callback, Trainer


class Throughput(Callback):
    """Validation and saving are off the clock."""

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        model.stopwatch.device = model.device

    def on_train_batch_start(self, trainer: Trainer, model: Any, *_: Any) -> None:
        model.stopwatch.start()

    def on_train_batch_end(self, trainer: Trainer, model: Any, *_: Any) -> None:
        if model.last_step:
            model.tokens_seen += model.last_step.tokens

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        model.stopwatch.stop()

    def on_save_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        model.stopwatch.stop()

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        model.stopwatch.stop()
