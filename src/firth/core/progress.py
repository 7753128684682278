"""Progress on standard error: a live bar on a terminal, and a line now and then in a log."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from firth.core.process import in_notebook

log = logging.getLogger(__name__)

Item = TypeVar("Item")
_SECONDS_BETWEEN_LINES = 10


def with_progress(items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """Yield the items, and show how many of the `total` have come. `what` says what they are."""
    if total > 1 and sys.stderr.isatty() and not in_notebook():
        from rich.console import Console
        from rich.progress import track

        yield from track(items, what.capitalize(), total, console=Console(stderr=True))
        return
    next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() >= next_line:
            log.info("%s of %s %s", f"{done:,}", f"{total:,}", what)
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
