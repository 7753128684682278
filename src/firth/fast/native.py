"""Memory, threads and compilation for the CPU kernels. If a C library is missing, only speed is lost."""

import ctypes
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import torch
from numba import types
from numba.core import event
from numba.extending import intrinsic
from torch import Tensor

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_FEWEST_TO_SHARE = 1 << 17  # elements
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def keep_freed_memory() -> None:
    """Stop glibc from returning large arrays to the system, unless the user has tuned its allocator.

    Otherwise every training step would take page faults on the same arrays again.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if (mallopt := _function("mallopt")) and not tuned:
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_MAX, 0)


def in_huge_pages(tensor: Tensor) -> Tensor:
    """Copy a float32 CPU tensor into NumPy's memory, whose huge pages avoid most TLB misses on random reads."""
    if tensor.is_cpu and tensor.dtype == torch.float32:
        return torch.from_numpy(tensor.numpy().copy())
    return tensor


def across_threads(work: Callable[[slice], object], rows: int, row_size: int) -> None:
    """Call `work`, which should release the GIL, on slices of the rows in PyTorch's own threads.

    PyTorch's threads busy-wait between operations, so a separate pool would compete with them for the cores.
    """
    threads = torch.get_num_threads()
    parts = min(rows, max(1, min(4 * threads, rows * row_size // _FEWEST_TO_SHARE)))
    waiting = iter([slice(part * rows // parts, (part + 1) * rows // parts) for part in range(parts)])
    errors: list[BaseException] = []

    def take(_: object = None) -> None:
        try:
            for part in waiting:
                work(part)
        except BaseException as error:  # an exception cannot propagate through C
            errors.append(error)

    if min(parts, threads) > 1 and (parallel := _function("GOMP_parallel")):
        parallel(_Task(take), None, threads, 0)
    take()
    if errors:
        raise errors[0]


def in_every_thread(task: Any, data: np.ndarray, size: int) -> None:
    """Call a Numba `cfunc` on the address of `data`, in all of PyTorch's threads if the work has a large `size`.

    Unlike `across_threads`, this never takes the GIL, which matters for work of less than a millisecond.
    """
    address = ctypes.c_void_p(data.ctypes.data)
    if size >= 2 * _FEWEST_TO_SHARE and (parallel := _function("GOMP_parallel")):
        parallel(task.ctypes, address, torch.get_num_threads(), 0)
    else:
        task.ctypes(address)


@intrinsic
def claim(_: Any, counter: Any) -> Any:
    """Add 1 to the int64 at a pointer, atomically, and return its earlier value."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        address = builder.bitcast(args[0], context.get_value_type(types.int64).as_pointer())
        return builder.atomic_rmw("add", address, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), emit


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    """Return the pointer that an integer stands for."""
    kind = types.voidptr
    return kind(address), lambda context, builder, _, args: builder.inttoptr(
        args[0], context.get_value_type(kind)
    )


@cache
def _function(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if os.name == "posix" else None


log = logging.getLogger(__name__)


def announced() -> AbstractContextManager[object]:
    """Return a context manager that logs one message if Numba compiles anything inside it."""
    return event.install_listener("numba:compile", _Notice())


class _Notice(event.Listener):  # type: ignore[misc]
    given = False

    def on_start(self, _: object) -> None:
        if not self.given:
            log.info("Compiling the kernels for this CPU (once: they are cached)")
        self.given = True

    def on_end(self, _: object) -> None:
        pass
