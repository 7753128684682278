"""The Weights & Biases tracker."""

import logging
import shlex
from pathlib import Path
from typing import Any

from firth.core import checks
from firth.core.errors import FirthError, in_one_line
from firth.tracking.base import Findings, Tracker

log = logging.getLogger(__name__)


class WeightsAndBiases(Tracker):
    """A tracker that records a run, with all its resumes, as one W&B run.

    Args:
        project, entity, group, name, tags: As for `wandb.init`. The default name is that of the run folder.
        mode: "online", "offline" or "disabled". By default, W&B's own setting applies.
        log_model: Whether to upload the model folder as an artifact.
    """

    def __init__(
        self,
        project: str = "firth",
        entity: str | None = None,
        group: str | None = None,
        name: str | None = None,
        tags: list[str] | None = None,
        mode: str | None = None,
        log_model: bool = False,
    ) -> None:
        self.project, self.entity, self.group, self.name = (
            None if text is None else str(text) for text in (project, entity, group, name)
        )
        self.tags = [str(tag) for tag in (tags if isinstance(tags, list) else filter(None, [tags]))]
        modes = ("online", "offline", "disabled")
        self.mode = None if mode is None else checks.choice("logger.mode", mode, modes)
        self.log_model = checks.flag("logger.log_model", log_model)
        import wandb

        try:
            wandb.Settings(project=self.project, run_tags=tuple(self.tags))
        except (wandb.Error, ValueError) as error:
            raise FirthError(f"W&B refuses the logger settings: {in_one_line(error)}") from error

    def open(self, folder: Path, run_id: str, config: dict[str, Any], step: int) -> None:
        from firth.tracking.wandb_logger import StepLogger  # imports Lightning

        self.folder = folder
        self.run = self.experiment = self._start(folder, run_id, config)
        self.logger = StepLogger(save_dir=folder, experiment=self.run)

    def _start(self, folder: Path, run_id: str, config: dict[str, Any]) -> Any:
        """Start the W&B run: online if that is possible, and otherwise offline."""
        import wandb

        def start(mode: Any) -> Any:
            return wandb.init(
                project=self.project,
                entity=self.entity,
                group=self.group,
                name=self.name or folder.resolve().name,
                tags=self.tags,
                id=run_id,
                resume="allow" if mode == "online" else None,
                mode=mode,
                dir=folder,
                config=config,
                allow_val_change=True,  # a resume may change the hardware
                settings=wandb.Settings(console="off", silent=mode != "online"),
            )

        mode = self.mode or wandb.setup().settings.mode
        if mode in ("online", "shared", "run"):
            try:
                if wandb.login(prompt=False, verify=False):
                    return start("online")
                log.warning("W&B has no key, so it records offline. To get one, run: wandb login")
            except wandb.Error as error:  # a tracker must not end the run
                log.warning("W&B cannot go online, so it records offline: %s", error)
                wandb.teardown()
        return start("disabled" if mode == "disabled" else "offline")

    def conclude(self, findings: Findings) -> None:
        import wandb

        rows = [list(row) for row in zip(findings.tokens, findings.vectors.tolist(), strict=True)]
        tables = {"embeddings": wandb.Table(["token", "vector"], rows)}
        if examples := findings.examples:
            tables["examples"] = wandb.Table(list(examples[0]), [list(row.values()) for row in examples])
        self.run.log(tables)
        self.run.summary.update(findings.result)
        if self.log_model:
            self.run.log_artifact(findings.model, name=f"model-{self.run.id}", type="model")

    def close(self, finished: bool) -> None:
        import wandb

        offline = self.run.offline and not self.run.disabled
        self.run.finish(exit_code=int(not finished))
        wandb.teardown()  # ends its service process
        if offline:
            records = shlex.quote(str(self.folder / "wandb"))
            log.info("To view the W&B run: wandb leet %s\nTo upload it: wandb sync %s", records, records)
