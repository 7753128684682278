"""Graceful stops. A signal only sets a flag, which the work checks when it is safe to stop."""

import os
import signal
import threading
import time
from typing import Any, Self

from firth.core.process import in_notebook

_PARENT = "FIRTH_PARENT"


class StopRequest:
    """A context manager that records SIGTERM or Ctrl-C in `signal`. A second Ctrl-C kills the process."""

    def __init__(self) -> None:
        self.signal = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {n: signal.signal(n, self._handle) for n in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _handle(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        if number == signal.SIGINT and not in_notebook():  # SIG_DFL would kill a notebook's kernel
            signal.signal(number, signal.SIG_DFL)


def child_environment(**variables: str) -> dict[str, str]:
    # The log level keeps every rank from warning about a DDP option that Firth sets on purpose.
    return {"TORCH_CPP_LOG_LEVEL": "ERROR", **os.environ, **variables, _PARENT: str(os.getpid())}


def stop_with_parent() -> None:
    """Send SIGTERM to this process when the Firth process that started it dies, so that it saves and stops."""
    if not (parent := os.environ.pop(_PARENT, "")):
        return

    def watch() -> None:
        while os.getppid() == int(parent):
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()
