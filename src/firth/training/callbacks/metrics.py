"""Logs `train/*`, `val/*` and `test/*`, for the loggers and for callbacks such as `EarlyStopping`."""

import math
import time
from functools import cache
from typing import TYPE_CHECKING, Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.throughput import get_available_flops

from firth.training.callbacks.base import RunningLoss, StandardCallback

if TYPE_CHECKING:
    from firth.training.module import BaseModule


@cache
def _peak_flops(device: torch.device, precision: str) -> float | None:
    """Return a GPU's nominal operations in a second at a precision, if Lightning's table lists the GPU."""
    if device.type != "cuda":
        return None
    dtype = {"bf16": torch.bfloat16, "16": torch.float16, "64": torch.float64}.get(
        precision.partition("-")[0]
    )
    return get_available_flops(device, dtype or torch.float32)


class Throughput(StandardCallback):
    """Counts the work and the seconds of training. Validation and saving a checkpoint stop its clock."""

    def __init__(self) -> None:
        self.tokens, self._banked, self._device = 0, 0.0, torch.device("cpu")
        self._started: float | None = None
        self._work: dict[str, Any] | None = {}  # targets and flops; None if earlier steps went uncounted

    @property
    def seconds(self) -> float:
        return self._banked + (0 if self._started is None else time.perf_counter() - self._started)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0

    def totals(self) -> dict[str, float]:
        """Return the work so far, against which a loss can be plotted."""
        work = {name: int(total) for name, total in (self._work or {}).items()}
        return {"train_seconds": self.seconds, "tokens": self.tokens} | work

    def share_of_peak(self, trainer: Trainer) -> float | None:
        """Return the rate of operations in training, as a share of the peak of all the GPUs, if that is known."""
        flops = (self._work or {}).get("flops")
        if not (flops and self.seconds and (peak := _peak_flops(self._device, trainer.precision))):
            return None
        return flops / self.seconds / (peak * trainer.world_size)

    def stop(self, *args: Any, **kwargs: Any) -> None:
        """Stop the clock until the next step."""
        if self._device.type != "cpu":  # its queue may still hold steps
            torch.accelerator.synchronize(self._device)
        self._banked, self._started = self.seconds, None

    on_validation_start = on_train_end = stop

    def state_dict(self) -> dict[str, Any]:
        self.stop()
        return {"tokens": self.tokens, "seconds": self.seconds, "work": self._work}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.tokens, self._banked = state_dict["tokens"], state_dict["seconds"]
        self._work = state_dict.get("work")

    def on_train_batch_start(self, trainer: Trainer, model: "BaseModule", *_: Any) -> None:
        self._device, self._started = model.device, self._started or time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, model: "BaseModule", *_: Any) -> None:
        if (step := model.last_step) is None:
            return
        self.tokens += step.tokens
        if self._work is not None:
            done = {"targets": step.predictions} | ({"flops": step.flops} if step.flops else {})
            self._work = {name: self._work.get(name, 0) + amount for name, amount in done.items()}


class MetricsLog(StandardCallback):
    """Logs metrics at the number of finished steps, as checkpoints count them. Lightning's count is one behind."""

    reads_gradients = False

    def __init__(self) -> None:
        self.scores: dict[str, float] = {}  # the latest value of each metric
        self.validated_step = -1
        self._loss: RunningLoss | None = None
        self._restored: list[list[Any]] = []

    def state_dict(self) -> dict[str, Any]:
        unlogged = [list(self._loss.read())] if self._loss else self._restored
        return {"unlogged": unlogged, "scores": dict(self.scores), "validated_step": self.validated_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._restored, self.scores = state_dict["unlogged"], state_dict["scores"]
        self.validated_step = state_dict["validated_step"]

    def on_train_start(self, trainer: Trainer, model: "BaseModule") -> None:
        self._loss, self._restored = RunningLoss(trainer, self._restored), []

    def on_before_optimizer_step(self, trainer: Trainer, model: "BaseModule", optimizer: Any) -> None:
        self._lr = max(float(group["lr"]) for group in optimizer.param_groups)

    def on_train_batch_end(self, trainer: Trainer, model: "BaseModule", outputs: Any, *_: Any) -> None:
        assert self._loss
        if self._loss.add(trainer, model, outputs):
            metrics = self._training_metrics(trainer, model)
            self._record(trainer, metrics)
            model.log_dict(metrics, logger=False, on_step=True, on_epoch=False, batch_size=1)
            if "train/loss" in metrics and trainer.progress_bar_callback:
                trainer.progress_bar_metrics["train/loss"] = metrics["train/loss"]

    def on_train_end(self, trainer: Trainer, model: "BaseModule") -> None:
        self._record(trainer, self._training_metrics(trainer, model))  # a run may stop between two rows

    def on_validation_epoch_end(self, trainer: Trainer, model: "BaseModule") -> None:
        self._conclude("val", trainer, model)
        if not trainer.sanity_checking:
            self.validated_step = trainer.global_step

    def on_test_epoch_end(self, trainer: Trainer, model: "BaseModule") -> None:
        self._conclude("test", trainer, model)

    def _training_metrics(self, trainer: Trainer, model: "BaseModule") -> dict[str, float]:
        assert self._loss
        total, count = self._loss.read(reset=True)
        if not count:
            return {}
        metrics = {"loss": total / count, "tokens_per_second": Throughput.of(trainer).tokens_per_second}
        if (share := Throughput.of(trainer).share_of_peak(trainer)) is not None:
            metrics["mfu"] = share
        metrics |= {"lr": self._lr} if hasattr(self, "_lr") else {}
        return {f"train/{name}": float(value) for name, value in (metrics | model.step_metrics).items()}

    def _conclude(self, split: str, trainer: Trainer, model: "BaseModule") -> None:
        means = {name: float(metric.compute()) for name, metric in model.held_out.items()}  # type: ignore[operator]
        model.held_out.clear()
        if trainer.sanity_checking:
            return
        scores = model.summarise({name: mean for name, mean in means.items() if math.isfinite(mean)})
        metrics = {f"{split}/{name}": score for name, score in scores.items()}
        # `Trainer.validate` and `test` return only what Lightning itself sends to the loggers.
        if is_fitting := trainer.state.fn == "fit":
            self._record(trainer, metrics)
        self.scores |= metrics
        model.log_dict(metrics, logger=not is_fitting, batch_size=1)

    def _record(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        self.scores |= metrics
        for logger in trainer.loggers if metrics else ():
            logger.log_metrics(metrics | Throughput.of(trainer).totals(), trainer.global_step)
            logger.save()
