"""What the standard callbacks share: their base class, and the running loss."""

from typing import TYPE_CHECKING, Any, Self

from lightning import Callback, Trainer


class StandardCallback(Callback):
    """A callback of which a Trainer has exactly one, so that others can read its state."""

    @classmethod
    def of(cls, trainer: Trainer) -> Self:
        """Return the Trainer's instance."""
        return next(callback for callback in trainer.callbacks if isinstance(callback, cls))  # type: ignore[attr-defined]


if TYPE_CHECKING:
    from firth.training.module import BaseModule


class RunningLoss:
    """Collects the losses of the steps on the device, since reading each at once would stall a GPU's queue."""

    def __init__(self, trainer: Trainer, parts: list[list[Any]] | None = None) -> None:
        self.parts = parts or []  # each a sum of losses, and their number
        self._every = trainer.log_every_n_steps or 50  # type: ignore[attr-defined]  # a barebones Trainer has 0
        self._last_step, self._step = trainer.estimated_stepping_batches, trainer.global_step

    def add(self, trainer: Trainer, model: "BaseModule", outputs: Any) -> bool:
        """Add the loss of the latest batch, and return whether a row of the log is due."""
        if model.last_step:
            self.parts.append([model.last_step.loss_sum, model.last_step.predictions])
        elif outputs:  # from a subclass's own training_step
            self.parts.append([trainer.strategy.reduce(outputs["loss"]), 1])
        stepped, self._step = trainer.global_step > self._step, trainer.global_step
        return stepped and (self._step % self._every == 0 or self._step == self._last_step)

    def read(self, reset: bool = False) -> tuple[float, int]:
        total, count = sum(float(part[0]) for part in self.parts), sum(int(part[1]) for part in self.parts)
        self.parts = [] if reset else [[total, count]]
        return total, count
