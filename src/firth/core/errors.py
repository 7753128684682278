"""The ways in which a command ends early."""

import difflib
import errno
import re
from collections.abc import Callable, Iterable


class FirthError(ValueError):
    """A mistake in the input or the settings. The message names the cause and the remedy."""


class UnknownWord(FirthError, KeyError):
    """A `KeyError` too, as in gensim. The `hint` is slow to find, so it waits until the message is shown."""

    def __init__(self, message: str, hint: Callable[[], str] = str) -> None:
        super().__init__(message)
        self.hint = hint

    def __str__(self) -> str:
        return self.args[0] + self.hint()

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return UnknownWord, (str(self),)


def close_spellings(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `name`, or nothing when no known name resembles it."""
    matches = difflib.get_close_matches(name, list(known), n=4, cutoff=0.7)
    return f" Did you mean {', '.join(map(repr, matches))}?" if matches else ""


def in_one_line(error: BaseException) -> str:
    """Another library's message, to quote in one of Firth's."""
    return " ".join(str(error).split())


class Stopped(BaseException):
    """A signal ended the work, and nothing was lost. The message says how to go on."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal, self.status = signal, 128 + signal


class Failed(Exception):
    """Work in another process ended badly. The message says which, and why."""


def mistake_in(error: Exception) -> str | None:
    """The message for an error that the user can mend."""
    torch_ran_out = isinstance(error, RuntimeError) and re.search(
        "out of memory|can't allocate memory", str(error)
    )
    if isinstance(error, MemoryError) or torch_ran_out:
        return (
            "Out of memory. Use a smaller model, vocabulary or batch, "
            "or for a Transformer a lower model.micro_batch_size."
        )
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write {error.filename or 'the output'}: {error.strerror}."
    return str(error) if isinstance(error, FirthError) else None
