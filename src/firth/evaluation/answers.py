"""Exact match and F1 of an answer, by SQuAD's rules. As in MLQA, a Chinese character counts as a word."""

import string
from collections import Counter
from collections.abc import Sequence

import regex

_PUNCTUATION = regex.compile(rf"[\p{{P}}{regex.escape(string.punctuation)}]")
_WORD = regex.compile(r"\p{Han}|[^\s\p{Han}]+")


def match_and_f1(guess: str, truths: Sequence[str]) -> tuple[float, float]:
    """Against the best of the true answers. With none, the right guess is empty."""
    ours, each = _words(guess), [_words(truth) for truth in truths or [""]]
    return float(ours in each), max(_f1(ours, theirs) for theirs in each)


def _words(text: str) -> list[str]:
    return [
        word for word in _WORD.findall(_PUNCTUATION.sub("", text.lower())) if word not in ("a", "an", "the")
    ]


def _f1(ours: list[str], theirs: list[str]) -> float:
    shared = (Counter(ours) & Counter(theirs)).total()
    return 2 * shared / (len(ours) + len(theirs)) if ours and theirs else float(ours == theirs)
