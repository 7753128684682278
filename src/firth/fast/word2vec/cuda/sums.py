"""The two forms in which the kernels add up a row's gradient.

Atomic additions of floats happen in no fixed order, which changes the last bits of their sum. So with
`deterministic`, the sums are 64-bit integers, in units of 2 ** -28, whose total does not depend on the order.
"""

import triton
import triton.language as tl

_UNITS = tl.constexpr(float(1 << 28))


@triton.jit
def in_units(values: tl.tensor, sums: tl.tensor) -> tl.tensor:
    if sums.dtype.element_ty == tl.int64:
        values = tl.floor(values * _UNITS + 0.5).to(tl.int64)
    return values


@triton.jit
def as_floats(values: tl.tensor) -> tl.tensor:
    if values.dtype == tl.int64:
        values = values.to(tl.float32) / _UNITS
    return values
