"""Turns the errors of a tracker or logger into a warning, so that they cannot end a training run."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

from firth.core.errors import in_one_line

log = logging.getLogger(__name__)

_METHODS = (
    "open log conclude close log_hyperparams log_graph log_metrics save flush after_save_checkpoint finalize"
)


def shield(tracker: object, failures: list[Exception] | None = None, name: str = "") -> list[Exception]:
    """Wrap the methods of a tracker or logger in place. Return the list that will receive its first error."""
    failures = [] if failures is None else failures

    def shielded(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return method(*arguments, **keywords)
            except Exception as error:
                if not failures:
                    log.warning(
                        "Warning: %s failed (%s). The run goes on, and metrics.csv has all its metrics.",
                        name or type(tracker).__name__,
                        f"{type(error).__name__}: {in_one_line(error)}",
                    )
                    failures.append(error)
                return None

        return call

    for method in _METHODS.split():
        if callable(getattr(tracker, method, None)):
            setattr(tracker, method, shielded(getattr(tracker, method)))
    return failures
