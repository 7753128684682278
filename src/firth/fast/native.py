"""Services of the C libraries that make PyTorch faster on a CPU. Where one is absent, only speed is lost."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import Any

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_FEWEST_TO_SHARE = 1 << 17  # elements
_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def keep_freed_memory() -> None:
    """glibc gives large arrays back to the system, and each training step would then fault their pages in anew.

    A user who has tuned its allocator is left alone.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if (mallopt := _function("mallopt")) and not tuned:
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_MAX, 0)


def in_huge_pages(tensor: Any) -> Any:
    """On a CPU, a copy in NumPy's memory, whose huge pages spare random reads most of their TLB misses."""
    import torch

    return (
        torch.from_numpy(tensor.numpy().copy()) if tensor.is_cpu and tensor.dtype == torch.float32 else tensor
    )


def across_threads(work: Callable[[slice], object], rows: int, row_size: int) -> None:
    """Call `work`, which should release the GIL, for parts of the rows on PyTorch's own threads.

    Those spin between two operations, so any other pool of threads would fight them for the cores.
    """
    import torch

    threads = torch.get_num_threads()
    parts = min(rows, max(1, min(4 * threads, rows * row_size // _FEWEST_TO_SHARE)))
    waiting = iter([slice(part * rows // parts, (part + 1) * rows // parts) for part in range(parts)])
    errors: list[BaseException] = []

    def take(_: object = None) -> None:
        try:
            for part in waiting:
                work(part)
        except BaseException as error:  # it cannot pass through C
            errors.append(error)

    if min(parts, threads) > 1 and (parallel := _function("GOMP_parallel")):
        parallel(_Task(take), None, threads, 0)
    take()
    if errors:
        raise errors[0]


@cache
def _function(name: str) -> Any:
    return getattr(ctypes.CDLL(None), name, None) if os.name == "posix" else None
