"""Exact match and F1 of an answer, as the evaluation script of SQuAD 2.0 computes them.

That script finds no words in Chinese. As in MLQA, each Chinese character counts as a word there, and all Unicode
punctuation is dropped. CMRC 2018's script measures the longest common substring instead, so its F1 differs.
"""

import string
from collections import Counter
from collections.abc import Sequence

import regex

_HAN = regex.compile(r"\p{Han}")
_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = regex.compile(r"\b(a|an|the)\b")
_WORD = regex.compile(r"\p{Han}|[^\s\p{Han}]+")


def match_and_f1(guess: str, truths: Sequence[str]) -> tuple[float, float]:
    """Score a guess against the best of the true answers. If none has a word, the right guess is empty."""
    chinese = any(map(_HAN.search, (guess, *truths)))
    ours, each = (
        _words(guess, chinese),
        [words for truth in truths if (words := _words(truth, chinese))] or [[]],
    )
    return float(ours in each), max(_f1(ours, theirs) for theirs in each)


def _words(text: str, chinese: bool) -> list[str]:
    text = text.lower().translate(_ASCII_PUNCTUATION)
    return _WORD.findall(_ARTICLE.sub(" ", regex.sub(r"\p{P}", "", text) if chinese else text))


def _f1(ours: list[str], theirs: list[str]) -> float:
    shared = (Counter(ours) & Counter(theirs)).total()
    return 2 * shared / (len(ours) + len(theirs)) if ours and theirs else float(ours == theirs)
