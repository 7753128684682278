"""Word segmentation for scripts that are written without spaces.

Chinese is segmented by jieba, and Japanese, Thai, Lao, Khmer and Burmese by the dictionaries of ICU. The text
between two spaces counts as Japanese if it contains any kana.
"""

from collections.abc import Callable
from functools import partial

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
    """Return the words of a text. `split` handles text in other scripts, and drops punctuation."""

    def cut(run: str) -> list[str]:
        from icu4py.breakers import WordBreaker

        # ICU chooses the dictionary by the script, whatever the locale.
        return [word for piece in WordBreaker(run, "en") for word in split(piece)]

    by_icu = partial(_by_runs, _ICU_RUN, cut, split)
    words: list[str] = []
    for chunk in text.split():
        words += by_icu(chunk) if _KANA.search(chunk) else segment_chinese(chunk, by_icu)
    return words


def segment_chinese(text: str, split: Split) -> list[str]:
    """Return the words of a text, with jieba for each run of Chinese characters and `split` for the rest."""
    import rjieba  # importing it loads its dictionary

    return _by_runs(_HAN_RUN, rjieba.cut, split, text)


def _by_runs(pattern: regex.Pattern[str], cut: Split, split: Split, text: str) -> list[str]:
    words: list[str] = []
    for at, run in enumerate(pattern.split(text)):
        words += cut(run) if at % 2 else split(run)
    return words
