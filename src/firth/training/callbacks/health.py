"""Checks that end a run early: if it has diverged, or if the model that it will save could not be loaded."""

import json
import math
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, Trainer

from firth.config.instantiation import instantiate
from firth.core import checks
from firth.core.errors import FirthError, in_one_line
from firth.storage.stored import check_layers, has_finite_weights
from firth.training.callbacks.base import RunningLoss

if TYPE_CHECKING:
    from firth.training.module import BaseModule

_FEWEST_TO_JUDGE = 256  # predictions: the mean loss of fewer can be high by chance


class DivergenceCheck(Callback):
    """Ends a run whose weights or loss are not finite, or whose loss is too high.

    Args:
        factor: The highest loss that is allowed, as a multiple of the loss of an untrained model.
        enabled: Whether to check at all.
    """

    def __init__(self, factor: float = 2.0, enabled: bool = True) -> None:
        self.factor = checks.number("callbacks.divergence.factor", factor, positive=True)
        self.enabled = checks.flag("callbacks.divergence.enabled", enabled)

    def on_train_start(self, trainer: Trainer, model: "BaseModule") -> None:
        self._loss, self._chance, self._is_first = RunningLoss(trainer), model.chance_loss(), True

    def on_train_batch_end(self, trainer: Trainer, model: "BaseModule", outputs: Any, *_: Any) -> None:
        if not self.enabled:
            return
        if self._is_first and (step := model.last_step) and getattr(model, "engine", None) != "fused":
            # This loss precedes any update. It exceeds chance if someone has given the loss more weight.
            self._chance = max(self._chance, float(step.loss_sum) / max(int(step.predictions), 1))
        self._is_first = False
        if (due := self._loss.add(trainer, model, outputs)) or model.device.type == "cpu":
            total, count = self._loss.read(reset=due)
            too_high = count >= _FEWEST_TO_JUDGE and total > self.factor * count * self._chance
            if too_high or not math.isfinite(total):
                symptom = f"the loss is {total / max(count, 1):.3g}, where chance gives {self._chance:.3g}"
                raise _diverged(model, symptom)

    def on_validation_epoch_end(self, trainer: Trainer, model: "BaseModule") -> None:
        self._check_weights(model)

    def on_save_checkpoint(self, trainer: Trainer, model: "BaseModule", checkpoint: dict[str, Any]) -> None:
        self._check_weights(model)

    def on_train_end(self, trainer: Trainer, model: "BaseModule") -> None:
        self._check_weights(model)

    def _check_weights(self, model: "BaseModule") -> None:
        if self.enabled and not has_finite_weights(model):
            raise _diverged(model, "its weights are no longer finite")


def _diverged(model: "BaseModule", symptom: str) -> FirthError:
    return FirthError(
        f"Training diverged by step {model.global_step}: {symptom}. "
        f"Lower the learning rate: model.lr was {model.lr:g}."
    )


class Loadable(Callback):
    """Checks the model just before the first batch, when every other callback has set itself up.

    Args:
        rebuild: Whether to load a copy of the model from its settings and weights. That shows a fault in a class
            of the user's, and briefly takes the memory of a second model.
    """

    def __init__(self, rebuild: bool) -> None:
        self.rebuild, self._checked = rebuild, False

    def on_train_batch_start(self, trainer: Trainer, model: "BaseModule", *_: Any) -> None:
        if self._checked:
            return
        self._checked = True
        check_layers(model)
        if self.rebuild and model.kind != "word-vectors":  # which load without their module
            try:
                with torch.random.fork_rng(devices=[]):
                    copy = instantiate("model", json.loads(json.dumps(model.describe())), trust_code=True)
                    copy.restore({name: tensor.cpu() for name, tensor in model.state_dict().items()})
            except Exception as error:  # the user's code may raise anything
                raise FirthError(
                    f"This model could not be loaded once it is saved: {in_one_line(error)[:300]} Each class must "
                    "keep its arguments, as plain values, in attributes of the same names, and make its layers "
                    "in build."
                ) from error
