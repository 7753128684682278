"""A dropout kernel for CPUs, where PyTorch's random draws take a third of a training step."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from firth.fast.native import across_threads
from firth.fast.transformer.scalar import f32, stays


class HashedDropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, plus: Tensor | None, dropout_p: float, key: int) -> Tensor:
        context.mask, result = (dropout_p, key), x.new_empty(x.shape)
        tensors = x, x[:0] if plus is None else plus, result
        arrays = [tensor.detach().contiguous().view(-1).numpy() for tensor in tensors]
        across_threads(lambda at: _drop(*(a[at] for a in arrays), at.start, dropout_p, key), x.numel(), 1)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grad_plus = gradient if context.needs_input_grad[1] else None
        return HashedDropout.apply(gradient, None, *context.mask), grad_plus, None, None


@njit(nogil=True, cache=True)
def _drop(
    x: np.ndarray, plus: np.ndarray, result: np.ndarray, first: int, dropout_p: float, key: int
) -> None:
    scale = f32(1 / (1 - dropout_p))
    for at in range(len(x)):
        result[at] = x[at] * (scale if stays(first + at, dropout_p, key) else f32(0)) + (
            plus[at] if len(plus) else f32(0)
        )
