"""Stops DDP from sending constant buffers at every step."""

from lightning import Callback, LightningModule, Trainer
from torch.nn.parallel import DistributedDataParallel


class ConstantBuffers(Callback):
    """Firth's buffers, such as counts and trees, never change in training. DDP still sends them once, at the start.

    A model with running statistics, such as those of BatchNorm, keeps DDP's broadcast.
    """

    def on_fit_start(self, trainer: Trainer, model: LightningModule) -> None:
        has_statistics = any(getattr(module, "track_running_stats", False) for module in model.modules())
        if isinstance(wrapper := trainer.strategy.model, DistributedDataParallel) and not has_statistics:
            wrapper.broadcast_buffers = False
