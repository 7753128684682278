"""Runs numbered pieces of work on several cores."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from firth.core.errors import Failed

_work: list[Callable[..., None]] = []  # in a worker, the function that it inherited from its parent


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
    if _can_fork():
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


@contextmanager
def in_background(work: Callable[[], object]) -> Iterator[None]:
    """Run `work` in a forked process until it ends or the block does. Where there is no fork, it is not run."""
    if not _can_fork():
        yield
        return

    def run() -> None:
        _start(work)
        work()

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    try:
        yield
    finally:
        process.kill()
        process.join()


def _can_fork() -> bool:
    """Return whether workers can be forked. A daemon may have no children."""
    return sys.platform == "linux" and not multiprocessing.current_process().daemon


def _start(work: Callable[..., Any]) -> None:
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
