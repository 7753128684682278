"""When and how checkpoints are written."""

import math
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import CheckpointIO

from firth.core import checks
from firth.core.atomic import atomic_file
from firth.core.errors import Stopped
from firth.core.settings import Configurable
from firth.runs.folder import RunFolder
from firth.runs.signals import StopRequest
from firth.training.checkpoint import read_checkpoint

_STEPS_BETWEEN_VOTES = 10  # on GPUs, where hearing the other ranks stalls the queue


class AtomicCheckpointIO(CheckpointIO):
    """Lightning's own stages the file on another file system, and can swallow a failure."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with atomic_file(Path(path)) as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch hides a failed write behind its own error
                raise error.__context__ if isinstance(error.__context__, OSError) else error from None

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(Path(path))

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Checkpoints(Configurable, Callback):
    """Keeps the last checkpoint, and the one with the lowest `val/nll`.

    When any rank has been asked to `stop`, they all save between two steps, and stop.
    """

    folder: RunFolder

    def __init__(self, every_n_steps: int | None = None, every_seconds: float | None = 600) -> None:
        if every_n_steps is not None:
            checks.integer("checkpoint.every_n_steps", every_n_steps)
        if every_seconds is not None:
            checks.number("checkpoint.every_seconds", every_seconds, positive=True)
        self.every_n_steps, self.every_seconds = every_n_steps, every_seconds
        self.best_nll = math.inf
        self.stop = StopRequest()

    def state_dict(self) -> dict[str, Any]:
        return {"best_nll": self.best_nll}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_nll = state_dict["best_nll"]

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._saved_at, self._saved_step = time.monotonic(), trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, model: Any, *_: Any) -> None:
        # Here, rather than at the end of a step, any validation of the step before has happened too.
        step, (stop, by_time) = trainer.global_step, self._vote(trainer.global_step, model)
        by_steps = self.every_n_steps and step % self.every_n_steps == 0
        if step > self._saved_step and (by_steps or by_time or stop):
            self.save(trainer, model, self.folder.last_checkpoint)
            self._saved_at, self._saved_step = time.monotonic(), step
        if stop:
            message = f"Stopped and saved at step {step:,}. {self.folder.how_to_resume()}"
            raise Stopped(message * trainer.is_global_zero, stop)

    def _vote(self, step: int, model: Any) -> list[int]:
        """The signal, and whether a save is overdue. Signals and clocks differ between ranks."""
        overdue = self.every_seconds is not None and time.monotonic() - self._saved_at >= self.every_seconds
        if model.ranks.size == 1:
            return [self.stop.signal, overdue]
        if model.device.type != "cpu" and step % _STEPS_BETWEEN_VOTES:
            return [0, False]
        return model.ranks.max(torch.tensor([self.stop.signal, overdue], device=model.device)).tolist()

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if not trainer.sanity_checking and model.scores.get("val/nll", math.inf) < self.best_nll:
            self.best_nll = model.scores["val/nll"]
            self.save(trainer, model, self.folder.best_checkpoint)

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self.save(trainer, model, self.folder.last_checkpoint)

    def on_save_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        """Lightning's counters depend on the hook that saved, and on resuming it may repeat or skip a batch.

        So they are set from the step alone, to the state between two batches.
        """
        step, loop = trainer.global_step, checkpoint["loops"]["fit_loop"]
        epoch, batch = divmod(step, int(trainer.num_training_batches))
        stages = ("ready", "started", "processed", "completed")
        epochs = dict(zip(stages, (epoch + 1, epoch + 1, epoch, epoch), strict=True))
        loop["epoch_progress"] = {"total": epochs, "current": epochs}
        for name, total, current in (("batch_progress", step, batch), ("val_loop.batch_progress", 0, 0)):
            counts = {"total": dict.fromkeys(stages, total), "current": dict.fromkeys(stages, current)}
            loop[f"epoch_loop.{name}"] = counts | {"is_last_batch": False}
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] = step
        checkpoint["epoch"] = epoch

    def save(self, trainer: Trainer, model: Any, path: Path) -> None:
        model.stopwatch.stop()
        model.check_finite()
        for logger in trainer.loggers:  # the history is never behind a checkpoint
            logger.finalize("running")
        trainer.save_checkpoint(path, weights_only=False)
