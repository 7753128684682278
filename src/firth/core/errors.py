"""The exceptions that end a command early, and helpers for their messages."""

import difflib
import errno
import re
from collections.abc import Callable, Iterable


class FirthError(ValueError):
    """A mistake in the input or the settings. The message names the cause and the remedy."""


class UnknownWord(FirthError, KeyError):
    """A word is not in the vocabulary. As in gensim, this is also a `KeyError`."""

    def __init__(self, message: str, hint: Callable[[], str] = str) -> None:
        super().__init__(message)
        self.hint = hint  # slow to compute, so it is called only when the message is shown

    def __str__(self) -> str:
        return self.args[0] + self.hint()

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return UnknownWord, (str(self),)


def close_spellings(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known names that resemble `name`, or "" if there are none."""
    matches = difflib.get_close_matches(name, list(known), n=4, cutoff=0.7)
    return f" Did you mean {', '.join(map(repr, matches))}?" if matches else ""


def in_one_line(error: BaseException) -> str:
    """Return the message of an exception as a single line."""
    return " ".join(str(error).split())


class Stopped(BaseException):
    """A signal stopped the work, and no progress was lost. The message says how to resume."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal, self.status = signal, 128 + signal


class Failed(Exception):
    """Work in another process failed. The message says which process, and why."""


def mistake_in(error: Exception) -> str | None:
    """Return the message for an error that the user can fix, or None for any other error."""
    torch_message = re.search("out of memory|can't allocate memory", str(error))
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and torch_message):
        return (
            "Out of memory. Use a smaller model, vocabulary or batch, "
            "or for a Transformer a lower model.micro_batch_size."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write {error.filename or 'the output'}: {error.strerror}."
    return str(error) if isinstance(error, FirthError) else None
