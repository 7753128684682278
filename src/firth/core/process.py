"""What each of Firth's own processes does first and last. Importing Firth does none of it."""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def set_up_process() -> None:
    log = logging.getLogger("firth")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False
    # Collecting among torch's million objects takes seconds, as they are imported and again at the exit.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    gc.freeze()
    if "triton" in sys.modules:  # its C++ bindings would list the frozen objects as leaks, as their last act
        sys.stderr.flush()
        sys.stderr = os.fdopen(os.dup(2), "w")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def abandon_group(status: int) -> None:
    """For a rank that has failed: exit with this status, without leaving its process group in good order.

    Under NCCL, Lightning's hook at the exit would wait for peers that are themselves waiting for this rank.
    """

    def leave() -> None:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)

    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        atexit.register(leave)  # the latest hook runs first
