"""The feed-forward block, y = dropout(gelu(z)) W2 + b2 with z = x W1 + b1, with a fused activation and dropout.

    gelu(z) = z Phi(z),    gelu'(z) = Phi(z) + z phi(z)

The forward pass overwrites z with the derivative, so the backward pass only multiplies by it.

Shapes: X vectors of width D, and I inner units.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from firth.fast.native import across_threads
from firth.fast.transformer.scalar import FAST, draw_key, exp_of_minus, f32, stays


class FeedForward(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x_XD: Tensor, w1_ID: Tensor, b1_I: Tensor, w2_DI: Tensor, b2_D: Tensor, dropout_p: float
    ) -> Tensor:
        z_XI = x_XD @ w1_ID.T
        inner_XI, key = torch.empty_like(z_XI), draw_key(dropout_p)
        arrays = z_XI.numpy(), b1_I.detach().numpy(), inner_XI.numpy()
        across_threads(lambda part: _activate(*arrays, part.start, part.stop, dropout_p, key), *z_XI.shape)
        context.save_for_backward(x_XD, w1_ID, w2_DI, inner_XI, z_XI)
        return torch.addmm(b2_D, inner_XI, w2_DI.T)

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_y_XD: Tensor) -> tuple[Tensor | None, ...]:
        x_XD, w1_ID, w2_DI, inner_XI, slope_XI = context.saved_tensors
        grad_z_XI = (grad_y_XD @ w2_DI).mul_(slope_XI)
        grad_w1_ID, grad_w2_DI = grad_z_XI.T @ x_XD, grad_y_XD.T @ inner_XI
        return grad_z_XI @ w1_ID, grad_w1_ID, grad_z_XI.sum(0), grad_w2_DI, grad_y_XD.sum(0), None


@njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy")
def _activate(
    z_XI: np.ndarray,
    bias_I: np.ndarray,
    inner_XI: np.ndarray,
    start: int,
    stop: int,
    dropout_p: float,
    key: int,
) -> None:
    scale = f32(1 / (1 - dropout_p))
    for x in range(start, stop):
        z_I, inner_I = z_XI[x], inner_XI[x]
        for i in range(len(bias_I)):
            z = z_I[i] + bias_I[i]
            # Formula 26.2.17 of Abramowitz and Stegun gives the normal distribution's tail to within 8e-8.
            density = exp_of_minus(z * z * f32(0.5)) * f32(0.398942280)
            t = f32(1) / (f32(1) + f32(0.2316419) * abs(z))
            tail = f32(1.781477937) + t * (f32(-1.821255978) + t * f32(1.330274429))
            tail = density * t * (f32(0.319381530) + t * (f32(-0.356563782) + t * tail))
            below = tail if z < 0 else f32(1) - tail
            kept = scale if stays(x * len(bias_I) + i, dropout_p, key) else f32(0)
            inner_I[i], z_I[i] = kept * z * below, kept * (below + z * density)
