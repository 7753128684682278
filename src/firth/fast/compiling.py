"""A log message for the first run, in which Numba compiles silently. Later runs load from its cache."""

import logging
from contextlib import AbstractContextManager

from numba.core import event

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
