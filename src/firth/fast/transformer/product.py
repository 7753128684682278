"""A small matrix product for compiled code, which cannot call PyTorch's."""

import numpy as np
from numba import carray, njit

from firth.fast.simd import LANES, REGISTERS, address_of, aligned, load, ruler, store, zeros

ROWS = 6


def tile_for(width: int) -> tuple[int, ...]:
    """Return the column count of a block, as a `ruler`, such that the block's six rows fit in the registers."""
    return ruler(LANES * min(-(-width // LANES), REGISTERS // ROWS))


@njit(nogil=True, cache=True)
def multiply(c: np.ndarray, a: np.ndarray, b: np.ndarray, add: bool, tile: tuple[int, ...]) -> None:
    """Compute c = a b, or c += a b with `add`. It works in whole blocks, so it overruns all three matrices."""
    c_row, b_row = c.strides[0] // 4, b.strides[0] // 4
    for j in range(0, b.shape[1], LANES * len(tile)):
        for i in range(0, len(a), ROWS):
            c0 = c1 = c2 = c3 = c4 = c5 = zeros(tile)
            for k in range(a.shape[1]):
                row = load(b, k * b_row + j, tile)
                c0, c1, c2 = c0 + a[i, k] * row, c1 + a[i + 1, k] * row, c2 + a[i + 2, k] * row
                c3, c4, c5 = c3 + a[i + 3, k] * row, c4 + a[i + 4, k] * row, c5 + a[i + 5, k] * row
            for n, row in enumerate((c0, c1, c2, c3, c4, c5)):
                at = (i + n) * c_row + j
                store(c, at, row + load(c, at, tile) if add else row)


@njit(nogil=True, cache=True)
def matrix(rows: int, columns: int, tile: tuple[int, ...]) -> np.ndarray:
    """Return zeros, padded for `multiply` to overrun. An extra register keeps the rows in different cache sets."""
    length = LANES * len(tile)
    stride = (columns + length - 1) // length * length + LANES
    return aligned((rows + ROWS) * stride)[: (rows + ROWS) * stride].reshape(-1, stride)[:rows, :columns]


@njit(inline="always")
def row_of(matrix: np.ndarray, row: int) -> np.ndarray:
    """Return a row as a plain C array, which has no stride to look up and no reference count."""
    return carray(address_of(matrix, row * matrix.strides[0] // 4), matrix.shape[1])


@njit(nogil=True, cache=True)
def copy(target: np.ndarray, source: np.ndarray) -> None:
    for row in range(len(source)):
        to, of = row_of(target, row), row_of(source, row)
        for column in range(len(of)):
            to[column] = of[column]


@njit(nogil=True, cache=True)
def copy_transposed(target: np.ndarray, source: np.ndarray) -> None:
    for row in range(len(source)):
        for column, value in enumerate(row_of(source, row)):
            target[column, row] = value
