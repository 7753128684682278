"""The logger that writes metrics.csv, with one row for each logged step, and passes the rows to the trackers."""

import csv
import io
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from firth.io.atomic import write_text
from firth.runs.folder import RunFolder
from firth.tracking import Tracker

_SECONDS_BETWEEN_WRITES = 5


class History(Logger):
    """A replacement for CSVLogger, which deletes its file on a resume and rewrites it in place for a new column."""

    name = "lightning_logs"  # by default, a ModelCheckpoint writes to save_dir/name/version
    version = ""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.rows: dict[int, dict[str, Any]] = {}
        self.trackers: list[Tracker] = []
        self._step = 0  # the step of the latest row
        self._next_write = 0.0

    @property
    def save_dir(self) -> str | None:
        return str(self.path.parent) if self.path else None

    @property
    def experiment(self) -> Any:
        """The W&B run or the TensorBoard writer, if there is one."""
        return next((tracker.experiment for tracker in self.trackers if tracker.experiment), None)

    def open(self, folder: RunFolder, step: int, trackers: list[Tracker]) -> None:
        """Start logging from a step. Later rows are dropped, because their steps will run again."""
        self.path, self.trackers = folder.metrics, trackers
        if step:
            self.rows = {at: row for at, row in folder.read_metrics().items() if at <= step}
            self._step = max(self.rows, default=0)

    def latest(self) -> dict[str, float]:
        """Return the last value of each metric."""
        values = {name: value for row in self.rows.values() for name, value in row.items()}
        return {name: value for name, value in values.items() if name not in ("step", "epoch")}

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """Do nothing, because config.yaml holds the hyperparameters."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Record metrics. Lightning numbers those from `self.log` one step behind, so they join the latest row."""
        self._step = step = max(step or 0, self._step)
        metrics = {name: value if isinstance(value, int) else float(value) for name, value in metrics.items()}
        metrics.pop("epoch", None)  # Lightning adds it to some rows, and counts differently after a resume
        self.rows.setdefault(step, {"step": step}).update(metrics)
        for tracker in self.trackers:
            tracker.log(metrics, step)
        if time.monotonic() >= self._next_write:
            self.flush()

    def finalize(self, status: str) -> None:
        self.flush()

    def flush(self) -> None:
        if self.path is None or not self.rows:
            return
        started = time.monotonic()
        text = io.StringIO()
        writer = csv.DictWriter(text, list({name: None for row in self.rows.values() for name in row}))
        writer.writeheader()
        writer.writerows(self.rows.values())
        write_text(self.path, text.getvalue())
        # However long the history grows, writing it takes under 1% of the time.
        self._next_write = started + max(_SECONDS_BETWEEN_WRITES, 100 * (time.monotonic() - started))
