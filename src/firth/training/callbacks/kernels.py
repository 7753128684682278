"""Swaps the kernels into a model as it starts to run, unless it has `fast=False`."""

from typing import TYPE_CHECKING

from lightning import Callback, Trainer

if TYPE_CHECKING:
    from firth.training.module import BaseModule


class Kernels(Callback):
    """The definitions are checked again at the start of each fit, validation and test."""

    def on_train_start(self, trainer: Trainer, model: "BaseModule") -> None:
        if model.fast:
            from firth.fast import swapping

            swapping.accelerate(model)
            if model.device.type == "cpu":
                swapping.warm_up(model)

    def on_validation_start(self, trainer: Trainer, model: "BaseModule") -> None:
        use_kernels(model)

    def on_test_start(self, trainer: Trainer, model: "BaseModule") -> None:
        use_kernels(model)


def use_kernels(model: "BaseModule") -> None:
    """Swap the kernels into a model, if its settings allow that. They are imported only then."""
    if model.fast:
        from firth.fast.swapping import accelerate

        accelerate(model)
