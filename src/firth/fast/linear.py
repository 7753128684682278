"""`F.linear`, with a kernel for the few rows of a decoding step on a CPU.

Such a step spends most of its time reading weights, and the kernel saves time in two cases:

- Most pretrained models are published in bfloat16, so the lower half of each float32 weight is zero. While one
  text is being decoded, the kernel reads a copy of the upper halves: the same numbers in half the bytes.
- On AMD processors, PyTorch's BLAS (MKL) reads weights at a third of the memory's speed.

The kernel computes the same sums in a different order.

Shapes: X rows of I inputs; O outputs; J = I / 2 pairs of weights.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite.binding import get_host_cpu_name
from numba import carray, cfunc, njit, types
from torch import Tensor, nn
from torch.nn import functional as F

from firth.approximation import Approximation
from firth.fast.native import claim, in_every_thread, pointer
from firth.fast.simd import LANES, load, lower_half, ruler, total, upper_half, zeros
from firth.transformer.backbones.cache import DERIVED

FEW_ROWS, _SMALLEST_MATRIX = 4, 1 << 15
_ONE = ruler(LANES)
_STEPS_BEFORE_PACKING = 4  # the copy costs a few steps, so a short text goes without it
BLAS_IS_SLOW = torch.backends.mkl.is_available() and get_host_cpu_name().startswith("znver")


def linear(x: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, with the kernel if the input is small and the matrix is large."""
    outputs, inputs = weight_OI.shape
    if torch.compiler.is_compiling() or not (
        torch.is_inference_mode_enabled()
        and 0 < x.numel() <= FEW_ROWS * inputs
        and outputs * inputs >= _SMALLEST_MATRIX
        and x.is_cpu
        and x.dtype == weight_OI.dtype == torch.float32
        and x.shape[-1] == inputs
        and weight_OI.is_contiguous()
        and not torch.is_autocast_enabled("cpu")
    ):
        return F.linear(x, weight_OI, bias_O)
    w_OI = _to_read(weight_OI)
    if w_OI.dtype == np.float32 and not BLAS_IS_SLOW:
        return F.linear(x, weight_OI, bias_O)
    (y_XO,) = _products(np.ascontiguousarray(x.numpy()).reshape(-1, inputs), [w_OI])
    if bias_O is not None:
        y_XO += bias_O.numpy()
    return torch.from_numpy(y_XO.reshape(*x.shape[:-1], outputs))


def products(x_XI: np.ndarray, *layers: nn.Linear) -> list[np.ndarray]:
    """Return the output of each of these layers for the same input."""
    results = _products(x_XI, [_to_read(layer.weight) for layer in layers])
    for y_XO, layer in zip(results, layers, strict=True):
        if (bias_O := layer.bias) is not None:
            y_XO += bias_O.numpy()
    return results


def forward(layer: nn.Linear, input: Tensor) -> Tensor:
    """Compute `nn.Linear.forward`."""
    return linear(input, layer.weight, layer.bias)


def scores(layer: Approximation, hidden_BD: Tensor) -> Tensor:
    """Compute `Approximation.scores`."""
    return linear(hidden_BD, layer.weight, layer.bias)


def _products(x_XI: np.ndarray, weights: list[np.ndarray]) -> list[np.ndarray]:
    """Multiply by each matrix. The threads start only once for all of them."""
    if any(w_OI.shape[1] * (1 if w_OI.dtype == np.float32 else 2) != x_XI.shape[1] for w_OI in weights):
        raise RuntimeError("The input does not have the width of the layer.")
    results = [np.empty((len(x_XI), len(w_OI)), np.float32) for w_OI in weights]
    job = [0, torch.get_num_threads(), x_XI.ctypes.data, *x_XI.shape, len(weights)]
    for w_OI, y_XO in zip(weights, results, strict=True):
        job += w_OI.ctypes.data, *w_OI.shape, y_XO.ctypes.data
    in_every_thread(_task(), np.array(job, np.int64), sum(w_OI.size for w_OI in weights))
    return results


@cache
def _task() -> Any:
    return cfunc(types.void(types.voidptr), cache=True)(_take_parts)


def _take_parts(job: Any) -> None:
    """Claim parts of the job that `_products` describes, until none is left."""
    _, parts, x, rows, inputs, count = carray(job, 6, np.int64)
    x_XI, matrices = carray(pointer(x), (rows, inputs), np.float32), carray(job, 6 + 4 * count, np.int64)[6:]
    number = claim(job)
    while number < parts * count:
        w, outputs, width, y = matrices[number // parts * 4 : number // parts * 4 + 4]
        start, stop = outputs * (number % parts) // parts, outputs * (number % parts + 1) // parts
        y_XO = carray(pointer(y), (rows, outputs), np.float32)
        if width == inputs:
            _multiply(x_XI, carray(pointer(w), (outputs, width), np.float32), y_XO, start, stop)
        else:
            _multiply_pairs(x_XI, carray(pointer(w), (outputs, width), np.uint32), y_XO, start, stop)
        number = claim(job)


def _to_read(weight_OI: Tensor) -> np.ndarray:
    """Return the weights, or their upper halves if a text is being decoded and the lower halves are zero."""
    if (derived := DERIVED.get()) is None or not isinstance(weight_OI, nn.Parameter):
        return np.ascontiguousarray(weight_OI.numpy())
    steps, w_OI = derived.get(weight_OI) or (0, np.ascontiguousarray(weight_OI.numpy()))
    if steps == _STEPS_BEFORE_PACKING and w_OI.shape[1] % (2 * LANES) == 0:
        pairs_OJ = np.empty((len(w_OI), w_OI.shape[1] // 2), np.uint32)
        w_OI = pairs_OJ if _pack(w_OI.view(np.uint32), pairs_OJ) else w_OI
    derived[weight_OI] = steps + 1, w_OI
    return w_OI


@njit(nogil=True, cache=True)
def _pack(bits_OI: np.ndarray, pairs_OJ: np.ndarray) -> bool:
    """Put the upper halves of the weights j and J + j into one word, and return whether that lost nothing."""
    for o in range(len(bits_OI)):
        first_J, second_J, pair_J = bits_OI[o], bits_OI[o, pairs_OJ.shape[1] :], pairs_OJ[o]
        lost = np.uint32(0)
        for j in range(len(pair_J)):
            pair_J[j] = first_J[j] | (second_J[j] >> 16)
            lost = np.uint32(lost | first_J[j] | second_J[j])
        if lost & 0xFFFF:
            return False
    return True


@njit(nogil=True, cache=True)
def _multiply_pairs(x_XI: np.ndarray, pairs_OJ: np.ndarray, y_XO: np.ndarray, start: int, stop: int) -> None:
    """Compute `_multiply` from packed weights."""
    step, half = (stop - start + 3) // 4, pairs_OJ.shape[1]
    for a in range(start, start + step):
        b, c, d = min(a + step, stop - 1), min(a + 2 * step, stop - 1), min(a + 3 * step, stop - 1)
        for row in range(len(x_XI)):
            sum_a = sum_b = sum_c = sum_d = zeros(_ONE)
            for j in range(0, half, LANES):
                first, second = (
                    load(x_XI, 2 * row * half + j, _ONE),
                    load(x_XI, (2 * row + 1) * half + j, _ONE),
                )
                sum_a = sum_a + _pair_dot(load(pairs_OJ, a * half + j, _ONE), first, second)
                sum_b = sum_b + _pair_dot(load(pairs_OJ, b * half + j, _ONE), first, second)
                sum_c = sum_c + _pair_dot(load(pairs_OJ, c * half + j, _ONE), first, second)
                sum_d = sum_d + _pair_dot(load(pairs_OJ, d * half + j, _ONE), first, second)
            y_XO[row, a], y_XO[row, b] = total(sum_a), total(sum_b)
            y_XO[row, c], y_XO[row, d] = total(sum_c), total(sum_d)


@njit(inline="always")
def _pair_dot(pairs: Any, first: Any, second: Any) -> Any:
    return upper_half(pairs) * first + lower_half(pairs) * second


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
