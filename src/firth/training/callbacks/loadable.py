"""The check, before a run's first step, that the model it will save can be loaded."""

import json
from typing import TYPE_CHECKING, Any

import torch
from lightning import Callback, Trainer

from firth.config.instantiation import instantiate
from firth.core.errors import FirthError, in_one_line
from firth.storage.stored import check_layers

if TYPE_CHECKING:
    from firth.training.module import BaseModule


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
