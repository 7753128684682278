"""The plain records that pass between a model and the code that trains it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lightning import Callback, Trainer
from torch import Tensor

Sums = dict[str, tuple[Tensor | float, Tensor | float]]  # each metric's sum, and the count to divide it by
GRADIENT_HOOKS = ("on_after_backward", "on_before_optimizer_step")


class Setup(NamedTuple):
    """What a model's automatic settings may depend on."""

    device: str = "cpu"  # or "auto", which leaves the choice to the model
    ranks: int = 1
    precision: str = "32-true"
    gradient_user: str | None = None  # a setting or a callback that works on the gradients

    @classmethod
    def of(cls, trainer: Trainer) -> "Setup":
        user = gradient_user(vars(trainer), trainer.callbacks)  # type: ignore[attr-defined]
        return cls(trainer.strategy.root_device.type, trainer.world_size, trainer.precision, user)


def gradient_user(trainer_arguments: Mapping[str, Any], callbacks: Iterable[Callback]) -> str | None:
    """Return the name of a setting or a callback that reads or changes the gradients, if there is one."""
    if trainer_arguments.get("gradient_clip_val"):
        return "trainer.gradient_clip_val"
    if (trainer_arguments.get("accumulate_grad_batches") or 1) > 1:
        return "trainer.accumulate_grad_batches"
    for kind in map(type, callbacks):
        hooks = (getattr(kind, name) is not getattr(Callback, name) for name in GRADIENT_HOOKS)
        if any(hooks) and getattr(kind, "reads_gradients", True):
            return kind.__name__
    return None


class Step(NamedTuple):
    """The outcome of a training batch."""

    loss: Tensor  # what is minimised; the ranks' losses add up to that of the batch
    loss_sum: Tensor | float  # the sum over this rank's predictions, for the log
    predictions: Tensor | int  # the number of predictions on all the ranks
    tokens: int  # the number of corpus tokens on all the ranks
    flops: float | None = None  # the floating-point operations on all the ranks, if they are counted
