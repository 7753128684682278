"""Dropout that is cheap on a CPU, where PyTorch's draws take a third of a training step."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn import functional as F

from firth.core.native import across_threads
from firth.transformer import kernels
from firth.transformer.kernels.scalar import draw_key, f32, stays


def dropout(x: Tensor, rate: float, plus: Tensor | None = None) -> Tensor:
    """Then adds `plus`, in the same pass."""
    if rate and kernels.apply_to(x):
        return _Dropout.apply(x, plus, rate, draw_key(rate))
    x = F.dropout(x, rate) if rate else x
    return x if plus is None else plus + x


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, plus: Tensor | None, rate: float, key: int) -> Tensor:
        context.mask, result = (rate, key), x.new_empty(x.shape)
        arrays = [
            own.detach().contiguous().view(-1).numpy() for own in (x, x[:0] if plus is None else plus, result)
        ]
        across_threads(
            lambda part: _drop(*(own[part] for own in arrays), part.start, rate, key), x.numel(), 1
        )
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return (
            _Dropout.apply(gradient, None, *context.mask),
            gradient if context.needs_input_grad[1] else None,
            None,
            None,
        )


@njit(nogil=True, cache=True)
def _drop(x: np.ndarray, plus: np.ndarray, result: np.ndarray, first: int, rate: float, key: int) -> None:
    scale = f32(1 / (1 - rate))
    for at in range(len(x)):
        result[at] = x[at] * (scale if stays(first + at, rate, key) else f32(0)) + (
            plus[at] if len(plus) else f32(0)
        )
