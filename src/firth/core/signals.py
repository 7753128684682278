"""Requests to stop. A signal only sets a flag, and the work then ends at a point of its own choosing."""

import os
import signal
import threading
import time
from typing import Any, Self

from firth.core.process import in_notebook

_PARENT = "FIRTH_PARENT"


class StopRequest:
    """Inside its block, SIGTERM and Ctrl-C set `signal`. A second Ctrl-C does not wait."""

    def __init__(self) -> None:
        self.signal = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {n: signal.signal(n, self._note) for n in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _note(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        if number == signal.SIGINT and not in_notebook():  # whose kernel would die
            signal.signal(number, signal.SIG_DFL)


def child_environment(**variables: str) -> dict[str, str]:
    # Without the first, every rank would print advice on an option of DDP that Firth sets on purpose.
    return {"TORCH_CPP_LOG_LEVEL": "ERROR", **os.environ, **variables, _PARENT: str(os.getpid())}


def stop_with_parent() -> None:
    """In a process that Firth started: if the parent is killed, save and stop, rather than train on unseen."""
    if not (parent := os.environ.pop(_PARENT, "")):
        return

    def watch() -> None:
        while os.getppid() == int(parent):
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
