"""The base class of the callbacks that every run has."""

from typing import Self

from lightning import Callback, Trainer


class StandardCallback(Callback):
    """A callback of which a Trainer has exactly one, so that others can read its state."""

    @classmethod
    def of(cls, trainer: Trainer) -> Self:
        """Return the Trainer's instance."""
        return next(callback for callback in trainer.callbacks if isinstance(callback, cls))  # type: ignore[attr-defined]
