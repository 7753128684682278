"""The words of scripts that are written without spaces.

Chinese is cut by jieba. Japanese, Thai, Lao, Khmer and Burmese are cut by the dictionaries of ICU. A stretch of
text between two spaces counts as Japanese if it has any kana.
"""

from collections.abc import Callable, Iterable

import regex

_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_SOUTH_EAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_JAPANESE = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\uff70\uff9e\uff9f"  # with the marks of length and voicing
_ICU_RUN = regex.compile(rf"([{_JAPANESE}{_SOUTH_EAST_ASIAN}][{_JAPANESE}{_SOUTH_EAST_ASIAN}\p{{M}}]*)")
_HAN_RUN = regex.compile(r"(\p{Han}[\p{Han}\p{M}]*)")

Split = Callable[[str], list[str]]


def needs_segmenting(text: str) -> bool:
    """Return whether the text has any character of these scripts."""
    return not text.isascii() and bool(_ICU_RUN.search(text))


def segment(text: str, split: Split) -> list[str]:
    """Return the words of a text. `split` finds those that are in other scripts, and drops punctuation."""

    def by_icu(part: str) -> list[str]:
        return _by_runs(
            _ICU_RUN, part, lambda run: (word for own in _icu_words(run) for word in split(own)), split
        )

    each = (
        by_icu(chunk) if _KANA.search(chunk) else segment_chinese(chunk, by_icu) for chunk in text.split()
    )
    return [word for words in each for word in words]


def segment_chinese(text: str, split: Split) -> list[str]:
    """Return the words of a text, with jieba for each run of Chinese characters and `split` for the rest."""
    import rjieba  # it loads its dictionary

    return _by_runs(_HAN_RUN, text, rjieba.cut, split)


def _icu_words(run: str) -> Iterable[str]:
    from icu4py.breakers import WordBreaker

    return WordBreaker(run, "en")  # the dictionary follows the script, whatever the locale


def _by_runs(
    pattern: regex.Pattern[str], text: str, cut: Callable[[str], Iterable[str]], split: Split
) -> list[str]:
    words: list[str] = []
    for at, run in enumerate(pattern.split(text)):
        words += cut(run) if at % 2 else split(run)
    return words
