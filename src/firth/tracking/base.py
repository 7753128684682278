"""What a run tells a tracker."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from firth.config.settings import Configurable

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger


class Findings(NamedTuple):
    result: dict[str, Any]  # as in result.json
    examples: list[dict[str, str]]  # as in examples.json
    tokens: list[str]  # the most frequent ones
    vectors: np.ndarray  # a row for each of them
    model: Path


class Tracker(Configurable):
    """This one does nothing. Only rank 0 calls a tracker."""

    logger: "Logger | None" = None
    """A Lightning logger that `open` has made. The Trainer then logs to it, as to any other."""
    experiment: Any = None
    """The client's own object once it is open, which a model or a callback finds in `logger.experiment`."""

    def open(self, folder: Path, run_id: str, config: dict[str, Any], step: int) -> None:
        """Start a record, or with a `run_id` that it has seen, go on after `step`."""

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        """One step may log several times."""

    def conclude(self, findings: Findings) -> None:
        """The run has finished, and its folder is complete."""

    def close(self, finished: bool) -> None:
        """However the run has ended."""
