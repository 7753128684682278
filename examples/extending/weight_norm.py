"""A new callback: it logs the norm of all the weights after each validation."""

import torch
from lightning import Callback, LightningModule, Trainer


class WeightNorm(Callback):
    def on_validation_epoch_end(self, trainer: Trainer, model: LightningModule) -> None:
        model.log("val/weight_norm", torch.nn.utils.get_total_norm(model.parameters()))
