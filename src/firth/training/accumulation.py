"""One loss from several micro-batches, of which only one is ever in memory.

Each part's gradient is taken at once. The loss that comes back carries their sum, so Lightning treats it like
any other: DDP, loss scaling, clipping and the hooks around `backward` all see one backward pass for the batch.
"""

from collections.abc import Iterable
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor


def accumulate(model: LightningModule, losses: Iterable[Tensor], sparse: bool = False) -> Tensor:
    """Return the sum of the `losses`, which should be a generator. `sparse` gradients are added into dense ones."""
    scaler = getattr(model.trainer.precision_plugin, "scaler", None)
    scale = scaler.get_scale() if scaler else 1.0  # small float16 gradients would vanish without it
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # Lightning may be accumulating over several batches itself.
    keep = model.trainer.accumulate_grad_batches > 1
    earlier = [parameter.grad if keep else None for parameter in parameters]
    for parameter in parameters:
        parameter.grad = torch.zeros_like(parameter) if sparse else None
    total = torch.zeros((), device=model.device)
    for loss in losses:
        (loss * scale).backward()
        total += loss.detach()
    reached = [parameter for parameter in parameters if parameter.grad is not None]
    total = _KnownGradient.apply(total, scale, *reached)
    for parameter, gradient in zip(parameters, earlier, strict=True):
        parameter.grad = gradient
    return total


class _KnownGradient(torch.autograd.Function):
    """A value whose gradient is the one that the parameters already hold, divided by `scale`."""

    @staticmethod
    def forward(context: Any, value: Tensor, scale: float, *parameters: Tensor) -> Tensor:
        context.gradients, context.scale = [parameter.grad for parameter in parameters], scale
        return value.clone()

    @staticmethod
    def backward(context: Any, grad_value: Tensor) -> tuple[Tensor | None, ...]:
        gradients = vars(context).pop("gradients")  # autograd copies a gradient to which anything else refers
        factor = grad_value / context.scale
        if not (factor.is_cpu and factor == 1):
            gradients = [gradient.mul_(factor) for gradient in gradients]
        return None, None, *gradients
