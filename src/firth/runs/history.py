"""metrics.csv: one row for each step that logged something. The run's trackers get the same rows."""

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
    """Lightning's CSVLogger deletes the file when a run resumes, and rewrites it in place for a new column."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.rows: dict[int, dict[str, Any]] = {}
        self.trackers: list[Tracker] = []
        self._step = 0  # of the latest row
        self._next_write = 0.0

    @property
    def name(self) -> str:
        return "lightning_logs"  # with `save_dir`, where a ModelCheckpoint writes by default

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str | None:
        return str(self.path.parent) if self.path else None

    @property
    def experiment(self) -> Any:
        """W&B's run, or TensorBoard's writer."""
        return next((tracker.experiment for tracker in self.trackers if tracker.experiment), None)

    def open(self, folder: RunFolder, step: int, trackers: list[Tracker]) -> None:
        """Go on from a step. The rows after it belong to steps that will be taken again."""
        self.path, self.trackers = folder.metrics, trackers
        if step:
            self.rows = {at: row for at, row in folder.read_metrics().items() if at <= step}
            self._step = max(self.rows, default=0)

    def latest(self) -> dict[str, float]:
        """The last value of each metric."""
        values = {name: value for row in self.rows.values() for name, value in row.items()}
        return {name: value for name, value in values.items() if name not in ("step", "epoch")}

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Lightning numbers what `self.log` gives one step behind. That joins the latest row."""
        self._step = step = max(step or 0, self._step)
        metrics = {name: value if isinstance(value, int) else float(value) for name, value in metrics.items()}
        metrics.pop("epoch", None)  # Lightning adds it to some rows, and counts it otherwise after a resume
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
