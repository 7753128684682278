"""Memory, threads and compilation for the CPU kernels. If a C library is missing, only speed is lost."""

import ctypes
import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from numba.core import event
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
