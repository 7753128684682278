"""Firth's Lightning callbacks. The standard ones join any Trainer that fits one of its models."""

from lightning import Trainer

from firth.training.callbacks.buffers import ConstantBuffers
from firth.training.callbacks.checkpoints import Checkpoints
from firth.training.callbacks.health import DivergenceCheck
from firth.training.callbacks.kernels import Kernels
from firth.training.callbacks.metrics import MetricsLog, Throughput
from firth.training.callbacks.resumption import Resumption

__all__ = ["MetricsLog", "Throughput", "add_standard_callbacks"]

_STANDARD = (Resumption, Kernels, ConstantBuffers, Throughput, DivergenceCheck, MetricsLog)
_ORDER = (Checkpoints, *_STANDARD)


def add_standard_callbacks(trainer: Trainer) -> None:
    """Add the standard callbacks that the Trainer lacks, before the user's, which then see each step's metrics.

    `configure_callbacks` would put them last, and would lose them in a subclass that returns its own.
    """
    given = trainer.callbacks  # type: ignore[attr-defined]
    lacking = [kind() for kind in _STANDARD if not any(isinstance(callback, kind) for callback in given)]

    def place(callback: object) -> int:
        return next((at for at, kind in enumerate(_ORDER) if isinstance(callback, kind)), len(_ORDER))

    trainer.callbacks = sorted([*given, *lacking], key=place)  # type: ignore[attr-defined]
