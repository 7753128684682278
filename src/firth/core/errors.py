"""The ways in which a command ends early."""

import difflib
from collections.abc import Iterable


class FirthError(ValueError):
    """A mistake in the input or the settings. The message names the cause and the remedy."""


def close_spellings(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `name`, or nothing when no known name resembles it."""
    matches = difflib.get_close_matches(name, list(known), n=4, cutoff=0.7)
    return f" Did you mean {', '.join(map(repr, matches))}?" if matches else ""


class Stopped(BaseException):
    """A signal ended the work, and nothing was lost. The message says how to go on."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.status = 128 + signal
