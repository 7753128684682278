"""A setting of the C allocator that makes autograd faster on a CPU."""

from typing import Any

from lightning import Callback, Trainer

from firth.kernels.native import keep_freed_memory


class KeepFreedMemory(Callback):
    def on_train_start(self, trainer: Trainer, model: Any) -> None:
        if model.device.type == "cpu" and model.uses_autograd:
            keep_freed_memory()
