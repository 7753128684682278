"""Swaps the kernels into a model as it starts to run, unless it has `fast=False`."""

from typing import TYPE_CHECKING

from lightning import Callback, Trainer

if TYPE_CHECKING:
    from firth.training.module import BaseModule


class Kernels(Callback):
    """The definitions are checked again at the start of each fit, validation and test."""

    def on_train_start(self, trainer: Trainer, model: "BaseModule") -> None:
        use_kernels(model, warm_up=model.device.type == "cpu")

    def on_validation_start(self, trainer: Trainer, model: "BaseModule") -> None:
        use_kernels(model)

    on_test_start = on_validation_start  # type: ignore[assignment]


def use_kernels(model: "BaseModule", warm_up: bool = False) -> None:
    """Swap the kernels into a model, if its settings allow that. They are imported only then."""
    if model.fast:
        from firth.fast import swapping

        swapping.accelerate(model)
        if warm_up:
            swapping.warm_up(model)
