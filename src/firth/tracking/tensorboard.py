"""The TensorBoard tracker."""

import logging
import shlex
import textwrap
from pathlib import Path
from typing import Any

import yaml

from firth.core.extras import require
from firth.tracking.base import Findings, Tracker

log = logging.getLogger(__name__)


class TensorBoard(Tracker):
    """A tracker that writes TensorBoard event files into the run folder."""

    def __init__(self) -> None:
        require("tensorboard", "tensorboard", "logger=tensorboard")

    def open(self, folder: Path, run_id: str, config: dict[str, Any], step: int) -> None:
        from lightning.pytorch.loggers import TensorBoardLogger

        purge_step = step + 1 if step else None  # the steps after a checkpoint replace their earlier records
        self.logger = TensorBoardLogger(
            folder, "tensorboard", "", default_hp_metric=False, purge_step=purge_step
        )
        self.experiment = self.logger.experiment
        self.experiment.add_text("config", _verbatim(config), step)
        log.info("To watch, run: %s", shlex.join(["tensorboard", "--logdir", str(folder)]))

    def conclude(self, findings: Findings) -> None:
        step = findings.result["steps"]
        self.experiment.add_text("examples", _verbatim(findings.examples), step)
        if findings.tokens:  # TensorBoard reads one label from each line, and skips blank lines
            labels = [t if t.strip() and t.isprintable() else repr(t) for t in findings.tokens]
            self.experiment.add_embedding(findings.vectors, labels, global_step=step, tag="embeddings")

    def close(self, finished: bool) -> None:
        self.experiment.close()


def _verbatim(content: object) -> str:
    """Return content as indented YAML, so that TensorBoard does not render it as Markdown."""
    return textwrap.indent(yaml.safe_dump(content, allow_unicode=True, sort_keys=False), "    ")
