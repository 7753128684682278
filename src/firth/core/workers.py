"""Runs numbered pieces of work on several cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

from firth.core.errors import Failed

_work: list[Callable[[int], None]] = []  # in a worker, the function that it inherited from its parent


def cores() -> int:
    """Return the number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def in_workers(work: Callable[[int], None], numbers: Sequence[int], workers: int) -> Iterator[Iterator[None]]:
    """Start `work` on each number, and yield an iterator that advances as they finish, in order.

    On Linux the workers are forked, so `work` needs no pickling and no imports. Elsewhere they are threads.
    """
    if (workers := min(workers, len(numbers))) < 2:
        yield map(work, numbers)
        return
    pool: Executor
    if (
        sys.platform == "linux" and not multiprocessing.current_process().daemon
    ):  # a daemon cannot fork workers
        pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (work,))
        work = _run
    else:
        pool = ThreadPoolExecutor(workers)
    try:
        yield pool.map(work, numbers)
    except BrokenExecutor as error:
        raise Failed(
            "A worker was killed, perhaps for lack of memory. Lower data.workers to go on."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(work: Callable[[int], None]) -> None:
    _work.append(work)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the library's threads do not survive a fork
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _run(number: int) -> None:
    _work[-1](number)


def _end_with_parent() -> None:
    """Exit if the parent is killed, since an orphan would hold its locks for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
