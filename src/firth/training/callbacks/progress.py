"""Progress on standard error: a live bar on a terminal or in a notebook, and a line now and then in a log."""

import logging
import sys
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from lightning import Callback, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from firth.core.process import in_notebook
from firth.training.callbacks.metrics import Throughput

if TYPE_CHECKING:
    from firth.training.module import BaseModule

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_BARS, _WIDTH = 10, 0.25, 20


class ProgressReport(Callback):
    def __init__(self, unit: str) -> None:
        self.unit = unit
        console = Console(stderr=True)
        columns = (BarColumn(_WIDTH), TaskProgressColumn(), TextColumn("{task.description}"))
        live = console.is_interactive and sys.stderr.isatty()  # FORCE_COLOR makes no terminal of a log file
        live = live and not in_notebook()
        self.bar = Progress(*columns, console=console, refresh_per_second=4) if live else None

    def on_train_start(self, trainer: Trainer, model: "BaseModule") -> None:
        self.first_step = trainer.global_step
        self.total_steps = int(trainer.estimated_stepping_batches)
        self.started: float | None = None
        self.next_line = 0.0

    def on_train_batch_start(self, trainer: Trainer, model: "BaseModule", *_: Any) -> None:
        """Start the clock here, since the model may compile its kernels after the callbacks have started."""
        if self.started is None and self.bar:
            self.task = self.bar.add_task("starting", total=self.total_steps, completed=self.first_step)
            self.bar.start()
        self.started = self.started or time.monotonic()

    def on_train_batch_end(self, trainer: Trainer, model: "BaseModule", *_: Any) -> None:
        now, step = time.monotonic(), trainer.global_step
        assert self.started is not None
        if step == self.first_step:  # Lightning is still accumulating the first gradient
            return
        seconds_per_step = (now - self.started) / (step - self.first_step)
        left = timedelta(seconds=round(seconds_per_step * (self.total_steps - step)))
        loss = f"loss {model.scores['train/loss']:.3f}, " if "train/loss" in model.scores else ""
        speed = f"{Throughput.of(trainer).tokens_per_second:,.0f} {self.unit}/s"
        status = f"epoch {trainer.current_epoch + 1}, {loss}{speed}, {left} left"
        percent = 100 * step // self.total_steps
        if self.bar:
            self.bar.update(self.task, completed=step, description=status)
        elif now < self.next_line and step < self.total_steps:
            return
        elif in_notebook():  # which can redraw a line, and needs no widgets for that
            bar = ("━" * (_WIDTH * step // self.total_steps)).ljust(_WIDTH, "·")
            print(f"\r{bar} {percent:3}% {status:70}", end="", file=sys.stderr, flush=True)
            self.next_line = now + _SECONDS_BETWEEN_BARS
        else:
            log.info("%3d%% %s", percent, status)
            self.next_line = now + _SECONDS_BETWEEN_LINES

    def on_train_end(self, *_: Any) -> None:
        if self.bar:
            self.bar.stop()
        elif in_notebook():
            print(file=sys.stderr)

    def on_exception(self, *_: Any) -> None:
        self.on_train_end()
