"""Lightning's logger for W&B, with the training step as W&B's own step."""

from collections.abc import Mapping

from lightning.pytorch.loggers import WandbLogger


class StepLogger(WandbLogger):
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        # After a resume, the server may already have the earlier steps.
        if step is None or step >= self.experiment.step:
            self.experiment.log(dict(metrics), step=self.experiment.step if step is None else step)
