"""`F.linear`, with a kernel for the few rows of a decoding step on a CPU.

Such a step spends most of its time reading weights. On AMD processors, PyTorch's BLAS (MKL) reads them at a third
of the memory's speed. On Intel processors MKL is faster than the kernel, so the kernel is used only on AMD.
It computes the same sums in a different order.

Shapes: X rows of I inputs; O outputs.
"""

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name
from numba import njit
from torch import Tensor, nn
from torch.nn import functional as F

from firth.approximation import Approximation
from firth.fast.native import across_threads

_FEW_ROWS, _SMALLEST_MATRIX, _SMALLEST_TO_SHARE = 4, 1 << 15, 1 << 20
BLAS_IS_SLOW = torch.backends.mkl.is_available() and get_host_cpu_name().startswith("znver")


def linear(x: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, with the kernel if the input is small and the matrix is large."""
    outputs, inputs = weight_OI.shape
    if not (
        torch.is_inference_mode_enabled()
        and 0 < x.numel() <= _FEW_ROWS * inputs
        and outputs * inputs >= _SMALLEST_MATRIX
        and x.is_cpu
        and x.dtype == weight_OI.dtype == torch.float32
        and x.shape[-1] == inputs
        and weight_OI.is_contiguous()
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
    ):
        return F.linear(x, weight_OI, bias_O)
    x_XI, w_OI = np.ascontiguousarray(x.numpy()).reshape(-1, inputs), weight_OI.numpy()
    y_XO = np.zeros((len(x_XI), outputs), np.float32)
    if outputs * inputs < _SMALLEST_TO_SHARE:
        _multiply(x_XI, w_OI, y_XO, 0, outputs)
    else:
        across_threads(lambda part: _multiply(x_XI, w_OI, y_XO, part.start, part.stop), outputs, inputs // 4)
    if bias_O is not None:
        y_XO += bias_O.numpy()
    return torch.from_numpy(y_XO.reshape(*x.shape[:-1], outputs))


def forward(layer: nn.Linear, input: Tensor) -> Tensor:
    """Compute `nn.Linear.forward`."""
    return linear(input, layer.weight, layer.bias)


def scores(layer: Approximation, hidden_BD: Tensor) -> Tensor:
    """Compute `Approximation.scores`."""
    return linear(hidden_BD, layer.weight, layer.bias)


@njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def _multiply(x_XI: np.ndarray, weight_OI: np.ndarray, y_XO: np.ndarray, start: int, stop: int) -> None:
    """Compute four outputs at a time, from distant parts of the matrix, so that the memory reads overlap."""
    step = (stop - start + 3) // 4
    for a in range(start, start + step):
        b, c, d = min(a + step, stop - 1), min(a + 2 * step, stop - 1), min(a + 3 * step, stop - 1)
        a_I, b_I, c_I, d_I = weight_OI[a], weight_OI[b], weight_OI[c], weight_OI[d]
        for row in range(len(x_XI)):
            x_I = x_XI[row]
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for i in range(len(x_I)):
                sum_a, sum_b = sum_a + a_I[i] * x_I[i], sum_b + b_I[i] * x_I[i]
                sum_c, sum_d = sum_c + c_I[i] * x_I[i], sum_d + d_I[i] * x_I[i]
            y_XO[row, a], y_XO[row, b], y_XO[row, c], y_XO[row, d] = sum_a, sum_b, sum_c, sum_d
