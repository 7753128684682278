"""Kernels for the elementwise steps of the rotary backbone, each of which takes one pass in either direction.

    RMSNorm    y = w x s,  s = (mean(x^2) + eps)^-1/2     dx = s (w dy - x s^2 mean(w dy x))
    SwiGLU     y = g sigmoid(g) u                         dg = dy u sigmoid(g) (1 + g (1 - sigmoid(g)))
    rotation   y = x cos + swap(x) sin                    dx is dy, turned by the opposite angle

Shapes: X vectors of width D, or of I inner units; H heads of width E.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from firth.fast.native import across_threads
from firth.fast.transformer.scalar import FAST, exp_of_minus, f32

_compiled = njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy")


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight_D: Tensor, eps: float) -> Tensor:
        x = x.contiguous()
        y, scale_X = torch.empty_like(x), x.new_empty(x.shape[:-1].numel())
        x_XD, y_XD, w_D, s_X = _rows(x), _rows(y), weight_D.detach().numpy(), scale_X.numpy()
        across_threads(lambda at: normalise(x_XD[at], w_D, eps, y_XD[at], s_X[at]), *x_XD.shape)
        context.save_for_backward(x, weight_D, scale_X)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight_D, scale_X = context.saved_tensors
        grad_x, grad_weights = torch.empty_like(x), {}
        arrays, w_D = (_rows(grad_y), _rows(x), scale_X.numpy(), _rows(grad_x)), weight_D.detach().numpy()

        def work(at: slice) -> None:
            grad_weights[at.start] = _back_through_norm(w_D, *(array[at] for array in arrays))

        across_threads(work, *arrays[0].shape)
        in_order = [part for _, part in sorted(grad_weights.items())]  # whichever thread finished first
        return grad_x, torch.from_numpy(np.sum(in_order, 0)), None


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, g: Tensor, u: Tensor) -> Tensor:
        y = g.new_empty(g.shape)
        arrays = _rows(g), _rows(u), _rows(y)
        across_threads(lambda at: gate(*(array[at] for array in arrays)), *arrays[0].shape)
        context.save_for_backward(g, u)
        return y

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_y: Tensor) -> tuple[Tensor, ...]:
        grads = grad_y.new_empty(grad_y.shape), grad_y.new_empty(grad_y.shape)
        arrays = [_rows(tensor) for tensor in (grad_y, *context.saved_tensors, *grads)]
        across_threads(lambda at: _back_through_gate(*(array[at] for array in arrays)), *arrays[0].shape)
        return grads


class Rotate(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x_BQHE: Tensor, turn_2BQ1E: Tensor, sign: float) -> Tensor:
        y_BQHE, context.turn, context.sign = x_BQHE.new_empty(x_BQHE.shape), turn_2BQ1E, sign
        cos_XE, sin_XE = _rows(turn_2BQ1E).reshape(2, -1, x_BQHE.shape[3])
        x_XHE, y_XHE = (_rows(tensor).reshape(-1, *x_BQHE.shape[2:]) for tensor in (x_BQHE, y_BQHE))
        across_threads(
            lambda at: turn(x_XHE[at], cos_XE[at], sin_XE[at], f32(sign), y_XHE[at]),
            len(x_XHE),
            x_XHE[0].size,
        )
        return y_BQHE

    @staticmethod
    def backward(context: Any, grad_y_BQHE: Tensor) -> tuple[Tensor | None, ...]:
        return Rotate.apply(grad_y_BQHE, context.turn, -context.sign), None, None


def _rows(x: Tensor) -> np.ndarray:
    return x.detach().contiguous().numpy().reshape(-1, x.shape[-1])


@_compiled
def normalise(
    x_XD: np.ndarray, weight_D: np.ndarray, eps: float, y_XD: np.ndarray, scale_X: np.ndarray
) -> None:
    width = len(weight_D)
    for x in range(len(x_XD)):
        x_D, y_D, squares = x_XD[x], y_XD[x], f32(0)
        for d in range(width):
            squares += x_D[d] * x_D[d]
        scale_X[x] = scale = f32(1 / np.sqrt(squares / width + eps))
        for d in range(width):
            y_D[d] = x_D[d] * scale * weight_D[d]


@_compiled
def _back_through_norm(
    weight_D: np.ndarray, grad_y_XD: np.ndarray, x_XD: np.ndarray, scale_X: np.ndarray, grad_x_XD: np.ndarray
) -> np.ndarray:
    """Write the gradient of the input, and return that of the weight."""
    width, grad_weight_D = len(weight_D), np.zeros_like(weight_D)
    for x in range(len(x_XD)):
        x_D, grad_y_D, grad_x_D, scale, along = x_XD[x], grad_y_XD[x], grad_x_XD[x], scale_X[x], f32(0)
        for d in range(width):
            along += weight_D[d] * grad_y_D[d] * x_D[d]
            grad_weight_D[d] += grad_y_D[d] * x_D[d] * scale
        along *= scale * scale / f32(width)
        for d in range(width):
            grad_x_D[d] = scale * (weight_D[d] * grad_y_D[d] - x_D[d] * along)
    return grad_weight_D


@njit(inline="always")
def _sigmoid(x: np.float32) -> np.float32:
    small = exp_of_minus(abs(x))
    return (small if x < 0 else f32(1)) / (f32(1) + small)


@_compiled
def gate(gate_XI: np.ndarray, value_XI: np.ndarray, y_XI: np.ndarray) -> None:
    g, u, y = gate_XI.ravel(), value_XI.ravel(), y_XI.reshape(-1)
    for i in range(len(y)):
        y[i] = g[i] * _sigmoid(g[i]) * u[i]


@_compiled
def _back_through_gate(
    grad_y_XI: np.ndarray,
    gate_XI: np.ndarray,
    value_XI: np.ndarray,
    grad_gate_XI: np.ndarray,
    grad_value_XI: np.ndarray,
) -> None:
    grad_y, gate, value = grad_y_XI.ravel(), gate_XI.ravel(), value_XI.ravel()
    grad_gate, grad_value = grad_gate_XI.reshape(-1), grad_value_XI.reshape(-1)
    for i in range(len(gate)):
        sigmoid = _sigmoid(gate[i])
        grad_gate[i] = grad_y[i] * value[i] * sigmoid * (f32(1) + gate[i] * (f32(1) - sigmoid))
        grad_value[i] = grad_y[i] * gate[i] * sigmoid


@_compiled
def turn(
    x_XHE: np.ndarray, cos_XE: np.ndarray, sin_XE: np.ndarray, sign: np.float32, y_XHE: np.ndarray
) -> None:
    rows, heads, width = x_XHE.shape
    half = np.uint64(width // 2)  # with an unsigned index, the loops vectorise
    for x in range(rows):
        for h in range(heads):
            for e in range(half):
                y_XHE[x, h, e] = x_XHE[x, h, e] * cos_XE[x, e] + x_XHE[x, h, e + half] * sin_XE[x, e] * sign
            for e in range(half):
                at = e + half
                y_XHE[x, h, at] = x_XHE[x, h, at] * cos_XE[x, at] + x_XHE[x, h, e] * sin_XE[x, at] * sign
