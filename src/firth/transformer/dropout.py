"""Dropout that is cheap on a CPU, where PyTorch's draws take a third of a training step."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

_LEVELS = 1 << 16


def dropout(x: Tensor, rate: float) -> Tensor:
    """The masks follow torch's generator. On a CPU, `rate` is rounded to a multiple of 1 / 65,536."""
    if not rate:
        return x
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(x.numel() // 4 + 1)
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    keep = bits.view(np.uint16)[: x.numel()] >= dropped  # four decisions from each draw
    return _Keep.apply(x, torch.from_numpy(keep.view(np.uint8)).view(x.shape), _LEVELS / (_LEVELS - dropped))


class _Keep(torch.autograd.Function):
    """x * keep * scale, remembering one byte for each element."""

    @staticmethod
    def forward(context: Any, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        context.save_for_backward(keep)
        context.scale = scale
        return _scaled(x, keep, scale)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _scaled(gradient, context.saved_tensors[0], context.scale), None, None


def _scaled(x: Tensor, keep: Tensor, scale: float) -> Tensor:
    result = keep.to(x.dtype)
    return torch.addcmul(x.new_zeros(()), result, x, value=scale, out=result)
