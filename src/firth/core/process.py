"""What each of Firth's own processes does first. Importing Firth does none of it."""

import atexit
import gc
import logging
import sys


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def set_up_process() -> None:
    log = logging.getLogger("firth")
    log.handlers = [logging.StreamHandler(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False
    # Collecting among torch's million objects takes seconds, as they are imported and again at the exit.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)
