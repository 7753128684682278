"""Exact match and F1 of an answer, as the evaluation script of SQuAD 2.0 computes them.

That script cannot split Chinese into words. For Chinese, Firth follows MLQA: each character counts as a word, and
all Unicode punctuation is dropped. CMRC 2018's script uses the longest common substring, so its F1 differs.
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
    """Return the best exact match and F1 over the true answers. If none has a word, the right guess is empty."""
    chinese = any(map(_HAN.search, (guess, *truths)))
    predicted = _words(guess, chinese)
    references = [words for truth in truths if (words := _words(truth, chinese))] or [[]]
    return float(predicted in references), max(_f1(predicted, reference) for reference in references)


def _words(text: str, chinese: bool) -> list[str]:
    text = text.lower().translate(_ASCII_PUNCTUATION)
    return _WORD.findall(_ARTICLE.sub(" ", regex.sub(r"\p{P}", "", text) if chinese else text))


def _f1(ours: list[str], theirs: list[str]) -> float:
    shared = (Counter(ours) & Counter(theirs)).total()
    return 2 * shared / (len(ours) + len(theirs)) if ours and theirs else float(ours == theirs)
