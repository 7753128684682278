"""Explicit SIMD vectors of floats for Numba.

LLVM's auto-vectoriser surrounds a short loop with alias checks and a scalar tail, which cost more than the loop.
A `Vector` avoids them: it is a fixed number of registers of `LANES` floats, and each operation is unrolled over
the registers. LLVM maps them to any CPU, so nothing here is specific to x86 or ARM. One wide LLVM vector would
not work, because LLVM splits it into single floats unless its length is a power of two.

Numba's cache watches only the file of the compiled function: after an edit here, touch the files that import this.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, njit, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
# A vector may fill REGISTERS registers, which leaves a few for other operands. Numba caches by the same features.
LANES, REGISTERS = (16, 26) if "+avx512f" in _FEATURES else (8, 13)
unsigned = np.uint64  # Numba skips its test for a negative index if the index is unsigned
_INT = ir.IntType(32)
_REGISTER = ir.VectorType(ir.FloatType(), LANES)

# An intrinsic is called with Numba's types, and returns a signature and a function that emits the code.
Intrinsic = tuple[Any, Callable[..., Any]]


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, registers: int) -> None:
        self.registers = registers
        self.llvm = ir.ArrayType(_REGISTER, registers)
        super().__init__(name=f"Vector{registers}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def ruler(length: int) -> tuple[int, ...]:
    """Return a tuple that encodes a vector length. Numba knows a tuple's length at compile time."""
    return (0,) * (length // LANES)


def _addresses(context: Any, builder: Any, array_type: Any, array: Any, index: Any, count: int) -> list[Any]:
    data = context.make_array(array_type)(context, builder, array).data
    start = builder.bitcast(builder.gep(data, [index]), _REGISTER.as_pointer())
    return [builder.gep(start, [_INT(register)]) for register in range(count)]


def _pick(builder: Any, first: Any, second: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INT, LANES), list(lanes)))


def _registers(context: Any, builder: Any, value: Any, value_type: Any, count: int) -> list[Any]:
    """Return the registers of a vector, or broadcast a number to `count` registers."""
    if isinstance(value_type, Vector):
        return cgutils.unpack_tuple(builder, value, count)
    scalar = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(ir.Constant(_REGISTER, None), scalar, _INT(0))
    return [_pick(builder, first, first, [0] * LANES)] * count


def _lanewise(operation: Callable[..., Any], *operands: Any) -> Intrinsic:
    """Apply `operation(builder, *registers)` to each register of the operands, which are vectors or numbers."""
    vector = next(operand for operand in operands if isinstance(operand, Vector))

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pairs = zip(args, operands, strict=True)
        columns = [_registers(context, builder, value, kind, vector.registers) for value, kind in pairs]
        return cgutils.pack_array(builder, [operation(builder, *row) for row in zip(*columns, strict=True)])

    return vector(*operands), emit


def _call(builder: Any, name: str, *registers: Any) -> Any:
    signature = ir.FunctionType(_REGISTER, [_REGISTER] * len(registers))
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, registers)


@njit(inline="always")
def aligned(size: int) -> np.ndarray:
    """Return at least `size` zeros, aligned to a cache line."""
    floats = np.zeros(size + 16, np.float32)
    return floats[16 - np.int64(floats.ctypes.data) % 64 // 4 :]


@intrinsic
def address_of(_: Any, array: Any, index: Any) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])

    return types.CPointer(types.float32)(array, types.intp), emit


@intrinsic
def zeros(_: Any, length: Any) -> Intrinsic:
    vector = Vector(length.count)
    return vector(length), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(_: Any, array: Any, index: Any, length: Any) -> Intrinsic:
    """Load a vector from a flat index of a contiguous array."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, array, args[0], args[1], length.count)
        return cgutils.pack_array(builder, [builder.load(address, align=4) for address in addresses])

    return Vector(length.count)(array, types.intp, length), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        addresses = _addresses(context, builder, array, args[0], args[1], vector.registers)
        for register, address in enumerate(addresses):
            builder.store(builder.extract_value(args[2], register), address, align=4)

    return types.void(array, types.intp, vector), emit


def _prefetch(array: Any, length: Any, write: int, locality: int) -> Intrinsic:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        byte = ir.IntType(8).as_pointer()
        signature = ir.FunctionType(ir.VoidType(), [byte, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        for address in _addresses(context, builder, array, args[0], args[1], length.count)[:: 16 // LANES]:
            builder.call(function, [builder.bitcast(address, byte), _INT(write), _INT(locality), _INT(1)])

    return types.void(array, types.intp, length), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any, length: Any) -> Intrinsic:
    """Prefetch the cache lines that `load` will read. They go to the L2 cache, to leave room in L1."""
    return _prefetch(array, length, write=0, locality=2)


@intrinsic
def prefetch_own(_: Any, array: Any, index: Any, length: Any) -> Intrinsic:
    """Prefetch the cache lines that `store` will write, and take them from any other core's cache."""
    return _prefetch(array, length, write=1, locality=3)


@intrinsic
def partial_dot(_: Any, left: Any, right: Any) -> Intrinsic:
    """Return one register whose lanes sum to the dot product."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        sums: list[Any] = []  # two chains of multiply-adds hide each other's latency
        for a, b in zip(*(cgutils.unpack_tuple(builder, vector) for vector in args), strict=True):
            term = _call(builder, "fmuladd", a, b, sums.pop(0)) if len(sums) == 2 else builder.fmul(a, b)
            sums.append(term)
        return cgutils.pack_array(builder, [builder.fadd(*sums) if len(sums) == 2 else sums[0]])

    return Vector(1)(left, right), emit


@intrinsic
def row_sums(_: Any, array: Any, index: Any) -> Intrinsic:
    """Sum each row of the LANES x LANES matrix at a flat index. This costs about two calls of `total`."""
    # Moving floats within a block of four is cheapest, so that comes first, and whole blocks move after it.
    blocks = range(0, LANES, 4)
    within = [[at + odd + lane for at in blocks for lane in (0, 2, LANES, LANES + 2)] for odd in (0, 1)]
    between = [[2 * at + odd + lane for at in blocks for lane in range(4)] for odd in (0, 4)]

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        addresses = _addresses(context, builder, array, args[0], args[1], LANES)
        rows = [builder.load(address, align=4) for address in addresses]
        for first, second in [within] * 2 + [between] * (LANES // 8):
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [builder.fadd(_pick(builder, a, b, first), _pick(builder, a, b, second)) for a, b in pairs]
        return cgutils.pack_array(builder, rows)

    return Vector(1)(array, types.intp), emit


@intrinsic
def total(_: Any, vector: Any) -> Intrinsic:
    """Return the sum of the lanes of one register."""

    def emit(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        value = builder.extract_value(args[0], 0)
        for step in (4, 2, 1) if LANES == 8 else (8, 4, 2, 1):
            value = builder.fadd(value, _pick(builder, value, value, [lane ^ step for lane in range(LANES)]))
        return builder.extract_element(value, _INT(0))

    return types.float32(vector), emit


@intrinsic
def magnitude(_: Any, vector: Any) -> Intrinsic:
    return _lanewise(lambda builder, a: _call(builder, "fabs", a), vector)


@intrinsic
def upper_half(_: Any, vector: Any) -> Intrinsic:
    """Return the bfloat16 number in the upper 16 bits of each lane."""
    return _lanewise(lambda builder, a: _on_bits(builder, builder.and_, a, -(1 << 16)), vector)


@intrinsic
def lower_half(_: Any, vector: Any) -> Intrinsic:
    """Return the bfloat16 number in the lower 16 bits of each lane."""
    return _lanewise(lambda builder, a: _on_bits(builder, builder.shl, a, 16), vector)


def _on_bits(builder: Any, operation: Callable[..., Any], register: Any, operand: int) -> Any:
    integers = ir.VectorType(_INT, LANES)
    bits = operation(builder.bitcast(register, integers), ir.Constant(integers, [operand] * LANES))
    return builder.bitcast(bits, _REGISTER)


@intrinsic
def if_below(_: Any, vector: Any, limit: Any, then: Any, otherwise: Any) -> Intrinsic:
    """Return `then if vector < limit else otherwise`, lane by lane."""

    def choose(builder: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), c, d)

    return _lanewise(choose, vector, limit, then, otherwise)


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """Give vectors an arithmetic operator, with a vector or a number on the other side."""

    def operation(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=("contract",))  # lets a * b + c become one FMA

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Intrinsic:
        return _lanewise(operation, left, right)

    @overload(symbol)
    def _(left, right):  # type: ignore[no-untyped-def]  # Numba compares this signature with the lambda's
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
