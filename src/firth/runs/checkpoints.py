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
from firth.core.settings import Configurable
from firth.runs.folder import RunFolder
from firth.training.checkpoint import read_checkpoint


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
    """Keeps the last checkpoint, and the one with the lowest `val/nll`."""

    folder: RunFolder

    def __init__(self, every_n_steps: int | None = None, every_seconds: float | None = 600) -> None:
        if every_n_steps is not None:
            checks.integer("checkpoint.every_n_steps", every_n_steps)
        if every_seconds is not None:
            checks.number("checkpoint.every_seconds", every_seconds, positive=True)
        self.every_n_steps, self.every_seconds = every_n_steps, every_seconds
        self.best_nll = math.inf

    def state_dict(self) -> dict[str, Any]:
        return {"best_nll": self.best_nll}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_nll = state_dict["best_nll"]

    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        self._saved_at, self._saved_step = time.monotonic(), trainer.global_step

    def on_train_batch_start(self, trainer: Trainer, model: Any, *_: Any) -> None:
        # Here, rather than at the end of a step, any validation of the step before has happened too.
        step = trainer.global_step
        by_steps = self.every_n_steps and step % self.every_n_steps == 0
        by_time = self.every_seconds and time.monotonic() - self._saved_at >= self.every_seconds
        if step > self._saved_step and (by_steps or by_time):
            self.save(trainer, model, self.folder.last_checkpoint)
            self._saved_at, self._saved_step = time.monotonic(), step

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        if not trainer.sanity_checking and model.scores.get("val/nll", math.inf) < self.best_nll:
            self.best_nll = model.scores["val/nll"]
            self.save(trainer, model, self.folder.best_checkpoint)

    def on_train_end(self, trainer: Trainer, model: Any) -> None:
        self.save(trainer, model, self.folder.last_checkpoint)

    def save(self, trainer: Trainer, model: Any, path: Path) -> None:
        model.stopwatch.stop()
        model.check_finite()
        trainer.save_checkpoint(path, weights_only=False)
