"""Scalar functions without branches or library calls, so that LLVM vectorises the loops around them.

Numba widens results to 64 bits unless it is told not to, and then half as many fit in a register.
Its cache watches only the file of the compiled function: after an edit here, touch the files that import this.
"""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

f32, u32 = np.float32, np.uint32
FAST = {"reassoc", "contract", "nsz", "arcp"}  # the fastmath flags that preserve NaN


def draw_key(dropout_p: float) -> int:
    """Draw a dropout key from PyTorch's generator, which activation checkpointing can rewind."""
    return int(torch.randint(1 << 62, ())) if dropout_p else 0


@njit(inline="always")
def stays(index: int, dropout_p: float, key: int) -> np.bool:
    """Return whether dropout keeps an element. The answer is a hash of the index, so no mask is stored."""
    z = u32(u32(u32(key) + u32(index)) * u32(0x9E3779B1))
    z = u32(u32(z ^ (z >> u32(16)) ^ u32(key >> 32)) * u32(0x85EBCA6B))
    z = u32(u32(z ^ (z >> u32(13))) * u32(0xC2B2AE35))
    return z >= u32(dropout_p * 2**32)


@njit(inline="always")
def exp_of_minus(x: np.float32) -> np.float32:
    """Return exp(-x) for x >= 0, as 2^-n exp(r) with |r| <= log(2) / 2. It is 0 from 60 on, to avoid subnormals."""
    n = np.int32((x if x < f32(60) else f32(60)) * f32(1.442695041) + f32(0.5))
    r = f32(np.int32(n)) * f32(0.693147181) - x
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return f32(0) if x >= f32(60) else series * np.int32((127 - n) << 23).view(f32)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """Return the larger of two floats. The NaN handling of Python's `max` would prevent vectorisation."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        signature = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 2)
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.maxnum.f32")
        return builder.call(function, args, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), emit
