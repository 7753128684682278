"""The errors that a user can mend."""

import difflib
from collections.abc import Iterable


class FirthError(ValueError):
    """A mistake in the input or the settings. The message names the cause and the remedy."""


def close_spellings(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error about `name`, or nothing when no known name resembles it."""
    matches = difflib.get_close_matches(name, list(known), n=4, cutoff=0.7)
    return f" Did you mean {', '.join(map(repr, matches))}?" if matches else ""
