"""The training matters more than watching it, so a tracker's failure costs a warning and nothing else."""

import logging
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from firth.core.errors import in_one_line

log = logging.getLogger(__name__)


def shield(tracker: object, methods: Iterable[str]) -> None:
    """In place, since Lightning and users look at a logger's class. Only the first failure is reported."""
    failed = False

    def shielded(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            nonlocal failed
            try:
                return method(*arguments, **keywords)
            except Exception as error:
                if not failed:
                    log.warning(
                        "Warning: %s failed (%s: %s). The run goes on, and metrics.csv has all its metrics.",
                        type(tracker).__name__,
                        type(error).__name__,
                        in_one_line(error),
                    )
                failed = True
                return None

        return call

    for name in methods:
        if hasattr(tracker, name):
            setattr(tracker, name, shielded(getattr(tracker, name)))
