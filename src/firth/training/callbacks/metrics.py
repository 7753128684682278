"""Logs `train/*`, `val/*` and `test/*`, to the loggers and for callbacks such as `EarlyStopping`."""

import math
from typing import Any

from lightning import Callback, Trainer

from firth.training.callbacks.running_loss import RunningLoss


class MetricsLog(Callback):
    """A row's step is the number of finished steps, as in a checkpoint. Lightning's own would be one behind."""

    def __init__(self) -> None:
        self._loss: RunningLoss | None = None
        self._restored: list[list[Any]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"unlogged": [list(self._loss.read())] if self._loss else self._restored}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored = state_dict["unlogged"]

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._loss, self._restored = RunningLoss(trainer, self._restored), []

    def on_before_optimizer_step(self, trainer: Trainer, model: Any, optimizer: Any) -> None:
        model.step_metrics["lr"] = max(float(group["lr"]) for group in optimizer.param_groups)

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, *_: Any) -> None:
        assert self._loss
        if self._loss.add(trainer, model, outputs):
            metrics = self._training_metrics(model)
            _record(trainer, model, metrics)
            model.log_dict(metrics, logger=False, on_step=True, on_epoch=False, batch_size=1)
            if "train/loss" in metrics and trainer.progress_bar_callback:
                trainer.progress_bar_metrics["train/loss"] = metrics["train/loss"]

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        """A callback may have stopped the run between two rows."""
        _record(trainer, model, self._training_metrics(model))

    def on_validation_epoch_end(self, trainer: Trainer, model: Any) -> None:
        self._conclude("val", trainer, model)
        if not trainer.sanity_checking:
            model.validated_step = trainer.global_step

    def on_test_epoch_end(self, trainer: Trainer, model: Any) -> None:
        self._conclude("test", trainer, model)

    def _training_metrics(self, model: Any) -> dict[str, float]:
        assert self._loss
        total, count = self._loss.read(reset=True)
        if not count:
            return {}
        metrics = {"loss": total / count, "tokens_per_second": model.tokens_seen / model.stopwatch.seconds}
        return {f"train/{name}": float(value) for name, value in (metrics | model.step_metrics).items()}

    def _conclude(self, split: str, trainer: Trainer, model: Any) -> None:
        means = {name: float(metric.compute()) for name, metric in model.held_out.items()}
        model.held_out.clear()
        if not trainer.sanity_checking:
            scores = model.summarise({name: mean for name, mean in means.items() if math.isfinite(mean)})
            metrics = {f"{split}/{name}": score for name, score in scores.items()}
            _record(trainer, model, metrics)
            model.log_dict(metrics, logger=False, batch_size=1)


def _record(trainer: Trainer, model: Any, metrics: dict[str, float]) -> None:
    model.scores |= metrics
    if metrics:
        for logger in trainer.loggers:
            logger.log_metrics(metrics, trainer.global_step)
            logger.save()
