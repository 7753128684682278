"""The interface between a run and an experiment tracker."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from firth.config.settings import Configurable

if TYPE_CHECKING:
    from lightning.pytorch.loggers import Logger


class Findings(NamedTuple):
    """The results of a finished run.

    Args:
        result, examples: The contents of result.json and examples.json.
        tokens, vectors: The most frequent tokens, and a matrix with the vector of each.
        model: The model folder.
    """

    result: dict[str, Any]
    examples: list[dict[str, str]]
    tokens: list[str]
    vectors: np.ndarray
    model: Path


class Tracker(Configurable):
    """The base class of trackers. Its methods do nothing by default, and only rank 0 calls them."""

    logger: "Logger | None" = None  # if `open` sets this Lightning logger, the Trainer logs to it
    experiment: Any = None  # the client's own object, which models and callbacks find in `logger.experiment`

    def open(self, folder: Path, run_id: str, config: dict[str, Any], step: int) -> None:
        """Start recording a run, or continue the record of a resumed run.

        Args:
            folder, config: The run's folder and its config.
            run_id: An identifier that stays the same across resumes.
            step: The number of steps that the run has already taken.
        """

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        """Record `metrics` at `step`. This may be called several times for one step."""

    def conclude(self, findings: Findings) -> None:
        """Record the `findings` of a run that has finished and whose folder is complete."""

    def close(self, finished: bool) -> None:
        """Release any resources. This is called however the run ends, and `finished` says if it completed."""
