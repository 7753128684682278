"""Functions of one number, with no branch and no library call, so that LLVM vectorises the loops around them.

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
FAST = {"reassoc", "contract", "nsz", "arcp"}  # all of fastmath that leaves NaN as it is


def draw_key(dropout_p: float) -> int:
    """From torch's generator, which activation checkpointing can rewind."""
    return int(torch.randint(1 << 62, ())) if dropout_p else 0


@njit(inline="always")
def stays(index: int, dropout_p: float, key: int) -> np.bool:
    """Whether dropout keeps an element. It is a hash of the index, so no mask is ever made or stored."""
    z = u32(u32(u32(key) + u32(index)) * u32(0x9E3779B1))
    z = u32(u32(z ^ (z >> u32(16)) ^ u32(key >> 32)) * u32(0x85EBCA6B))
    z = u32(u32(z ^ (z >> u32(13))) * u32(0xC2B2AE35))
    return z >= u32(dropout_p * 2**32)


@njit(inline="always")
def exp_of_minus(x: np.float32) -> np.float32:
    """For x >= 0, as 2^-n exp(r) with |r| <= log(2) / 2. From 60 on it is 0, since subnormal floats are slow."""
    n = np.int32((x if x < f32(60) else f32(60)) * f32(1.442695041) + f32(0.5))
    r = f32(np.int32(n)) * f32(0.693147181) - x
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return f32(0) if x >= f32(60) else series * np.int32((127 - n) << 23).view(f32)


@intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """Python's `max` treats NaN in a way that keeps a loop from vectorising."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        signature = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 2)
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.maxnum.f32")
        return builder.call(function, args, fastmath=("nnan", "nsz"))

    return types.float32(types.float32, types.float32), emit
