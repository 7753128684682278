"""When and how a run writes `last.ckpt` and `best.ckpt`."""

import logging
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from firth.config.settings import Configurable
from firth.core import checks
from firth.core.errors import FirthError, Stopped, close_spellings
from firth.core.signals import StopRequest
from firth.evaluation.ranking import lower_is_better
from firth.io.atomic import atomic_file
from firth.storage.checkpoint import read_checkpoint
from firth.training.callbacks.metrics import MetricsLog, Throughput

if TYPE_CHECKING:
    from firth.training.module import BaseModule

log = logging.getLogger(__name__)

_STEPS_BETWEEN_VOTES = 10  # on GPUs, where hearing the other ranks stalls the queue
_DEFAULT_MONITOR = "val/nll"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically. Lightning's plugin stages them elsewhere, and can hide a failure."""

    _inspected = False

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):  # a remote folder that the user gave to ModelCheckpoint
            super().save_checkpoint(checkpoint, path, storage_options)
            return
        with atomic_file(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch hides a failed write behind its own error
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None
        if not self._inspected and (objects := torch.serialization.get_unsafe_globals_in_checkpoint(path)):
            log.warning(
                "Warning: %s holds a %s, and Firth loads only tensors and plain values, so it cannot be used. "
                "Convert that object in the state_dict of its callback, optimiser or scheduler.",
                path,
                objects[0],
            )
            self._inspected = True

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Checkpoints(Configurable, Callback):
    """Writes a run's checkpoints. The arguments are the settings under `checkpoint` in `conf/config.yaml`.

    A checkpoint is saved just before a batch. By then every hook has seen the previous batch and its validation, so
    a resume repeats and skips nothing. When any rank is asked to `stop`, all ranks save at that point and stop.
    """

    last_path: Path
    best_path: Path
    how_to_resume = ""
    saves_at_start = False  # set if the run starts from another model, so that a resume does not need that

    def __init__(
        self,
        every_n_steps: int | None = None,
        every_seconds: float | None = 600,
        monitor: str = _DEFAULT_MONITOR,
        mode: str | None = None,
    ) -> None:
        if every_n_steps is not None:
            checks.integer("checkpoint.every_n_steps", every_n_steps)
        if every_seconds is not None:
            checks.number("checkpoint.every_seconds", every_seconds, positive=True)
        if not isinstance(monitor, str):
            raise FirthError(f"checkpoint.monitor must name a metric, such as val/nll, and not {monitor!r}.")
        self.every_n_steps, self.every_seconds, self.monitor = every_n_steps, every_seconds, monitor
        automatic = "min" if lower_is_better(monitor) else "max"
        self.mode = checks.choice("checkpoint.mode", mode or automatic, ("min", "max"))
        self.stop = StopRequest()
        self.best = math.inf  # negated if higher is better
        self.finished = self._best_is_due = False

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "finished": self.finished}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.finished = state_dict["best"], state_dict["finished"]

    def on_fit_start(self, trainer: Trainer, model: "BaseModule") -> None:
        if self.finished:  # even if a callback ended it early
            trainer.should_stop = True

    def on_train_start(self, trainer: Trainer, model: "BaseModule") -> None:
        self._saved_at, self._saved_step = time.monotonic(), trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, model: "BaseModule", batch: Any, batch_idx: int) -> None:
        self._save_any_best(trainer, model)
        if batch_idx % trainer.accumulate_grad_batches:  # a checkpoint holds no gradient
            return
        step, (stop, by_time) = trainer.global_step, self._vote(trainer.global_step, model)
        by_steps = self.every_n_steps and step % self.every_n_steps == 0
        if self.saves_at_start or (step > self._saved_step and (by_steps or by_time or stop)):
            self.saves_at_start = False
            self._save(trainer, model, self.last_path)
            self._saved_at, self._saved_step = time.monotonic(), step
        if stop:
            message = f"Stopped and saved at step {step:,}. {self.how_to_resume}"
            raise Stopped(message if trainer.is_global_zero else "", stop)

    def on_validation_end(self, trainer: Trainer, model: "BaseModule") -> None:
        if trainer.sanity_checking:
            return
        metrics: dict[str, Any] = {**trainer.callback_metrics, **MetricsLog.of(trainer).scores}
        if self.monitor not in metrics and not self.monitor.startswith(("train/", _DEFAULT_MONITOR)):
            hint = close_spellings(self.monitor, metrics) or f" It has {', '.join(list(metrics)[:12])}."
            raise FirthError(f"checkpoint.monitor={self.monitor} is not a metric of this run.{hint}")
        value = float(metrics.get(self.monitor, math.nan)) * (1 if self.mode == "min" else -1)
        value = trainer.strategy.broadcast(value)  # a metric of the user's may differ between the ranks
        if value < self.best:
            self.best, self._best_is_due = value, True
        if trainer.state.fn != "fit":
            self._save_any_best(trainer, model)

    def on_fit_end(self, trainer: Trainer, model: "BaseModule") -> None:
        self.finished = True
        self._save_any_best(trainer, model)
        self._save(trainer, model, self.last_path)

    def _vote(self, step: int, model: "BaseModule") -> list[int]:
        """Return the stop signal and whether a save is overdue, as agreed between the ranks."""
        overdue = self.every_seconds is not None and time.monotonic() - self._saved_at >= self.every_seconds
        if model.ranks.size == 1:
            return [self.stop.signal, overdue]
        if model.device.type != "cpu" and step % _STEPS_BETWEEN_VOTES:
            return [0, False]
        return model.ranks.max(torch.tensor([self.stop.signal, overdue], device=model.device)).tolist()

    def _save_any_best(self, trainer: Trainer, model: "BaseModule") -> None:
        if self._best_is_due:
            self._best_is_due = False
            self._save(trainer, model, self.best_path)

    def _save(self, trainer: Trainer, model: "BaseModule", path: Path) -> None:
        Throughput.of(trainer).stop()
        for logger in trainer.loggers:  # the history is never behind a checkpoint
            getattr(logger, "flush", logger.save)()
        trainer.save_checkpoint(path, weights_only=False)
