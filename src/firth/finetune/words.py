"""Functions that split a string into words like those of a tagger's training data."""

from collections.abc import Iterable

import regex

from firth.corpus.tokenizers.segmentation import needs_segmenting, segment

# Between spaces, punctuation comes off both ends of a word, unless it is like U.S. or 's.
_WORD = regex.compile(
    r"\p{Han}|(?:\p{L}\.){2,}(?!\w)|(?<!\S)(?:['\u2019]\p{Ll}{1,2}|\p{P}+)(?!\S)"
    r"|[^\s\p{P}\p{Han}](?:[^\s\p{Han}\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]*[^\s\p{P}\p{Han}])?|\S"
)
# Inside a word, these marks divide it, except in a number such as 1/2 or 1,000. So does 's, as in treebanks.
_DIVIDER = regex.compile(
    r"((?<!\d)[/,]|[/,](?!\d)|--|[;|\\()\[\]{}!?\"\u201c\u201d\u2013\u2014\u2026]|(?<=.)['\u2019]s$)"
)
_ADDRESS = regex.compile(r"\w+://|www\.")
_UNSPACED_RUN = regex.compile(
    r"([\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]+)"
)


def units_of(tokens: Iterable[str]) -> str:
    """Return the kind of the tokens in the training data.

    That is "characters", "characters_and_spaces", "segments" for the words of a script without spaces, or "words".
    """
    distinct = set(tokens)
    if all(len(regex.findall(r"\X", token)) == 1 for token in distinct):
        return "characters_and_spaces" if " " in distinct else "characters"
    is_segmented = any(len(token) > 1 and _UNSPACED_RUN.fullmatch(token) for token in distinct)
    return "segments" if is_segmented else "words"


def cut(text: str, units: str) -> list[str]:
    """Return the tokens of a text, in order. Each is a part of the text, and only white space is left out."""
    if units.startswith("characters"):
        return regex.findall(r"(?!\s)\X" if units == "characters" else r"\X", text.strip())
    if units == "segments" and needs_segmenting(text):
        runs = _UNSPACED_RUN.split(text)
        each = (segment(run, str.split) if at % 2 else _words(run) for at, run in enumerate(runs))
        return [word for words in each for word in words]
    return _words(text)


def joined(tokens: list[str], units: str) -> str:
    """Return the text of an entity whose tokens were given as a list."""
    if units.startswith("characters"):
        return "".join(tokens)
    return regex.sub(r"(?<=\p{Han}) (?=\p{Han})", "", " ".join(tokens))


def _words(text: str) -> list[str]:
    each = ([word] if _ADDRESS.match(word) else _DIVIDER.split(word) for word in _WORD.findall(text))
    return [part for parts in each for part in parts if part]
