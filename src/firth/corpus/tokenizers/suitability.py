"""Heuristics that tell from a sample of a corpus whether a word-level tokenizer will find its words."""

from collections.abc import Callable, Sequence

import regex

from firth.corpus.tokenizers.segmentation import needs_segmenting, segment

_KANA = r"[\p{Hiragana}\p{Katakana}]"
# Complex_Context covers Thai, Khmer and similar scripts.
_SOUTH_EAST_ASIAN = r"[\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}\p{Tibetan}]"
_IDEOGRAPHS = r"[\p{Han}\p{Yi}]"
UNSPACED = f"(?:{_IDEOGRAPHS}|{_KANA}|{_SOUTH_EAST_ASIAN})"
_SEGMENT_IT = (
    "Put spaces between its words with a segmenter for the language, and use tokenizer=whitespace. "
    "A Transformer can use tokenizer=unigram instead."
)
_USE_SEGMENTER = "Use tokenizer=word with tokenizer.segment=true."
_IDENTIFIER = regex.compile(r"(?=.*[\d_])(?:\w+(?:[-_:./#]\w+)+|\w*[^\W_]_\w+)", regex.ASCII)


def is_segmented(sample: Sequence[str]) -> bool:
    """Return whether the text is in a script without spaces, and has had spaces put between its words."""
    text = " ".join(sample)
    chunks = text.split()
    if len(regex.findall(UNSPACED, text)) <= len(text) / 5 or len(chunks) < 2 * len(sample):
        return False
    usual_lengths = {f"{_IDEOGRAPHS}|{_KANA}": 3, _SOUTH_EAST_ASIAN: 7}
    return not any(_runs_on(script, chunks, length, text) for script, length in usual_lengths.items())


def advice_on(sample: Sequence[str], split: Callable[[str], list[str]]) -> str | None:
    """Return why `split` does not find the words of the sample, with the remedy, or None if it does."""
    text = " ".join(sample)
    words, chunks = split(text), text.split()
    if len(regex.findall(_KANA, text)) > len(text) / 10:
        if _runs_on(UNSPACED, words, 6, text):
            return f"the text looks like Japanese, so whole clauses count as words. {_USE_SEGMENTER}"
    elif _runs_on(r"\p{Han}", words, 3, text) and words != segment(text, split):
        return f"the text looks like Chinese, so whole clauses count as words. {_USE_SEGMENTER}"
    if _runs_on(_SOUTH_EAST_ASIAN, words, 10, text) or _runs_on(r"\p{Yi}", words, 4, text):
        remedy = _USE_SEGMENTER if words != segment(text, split) else _SEGMENT_IT
        return f"the text has no spaces between words, so whole clauses count as words. {remedy}"
    cut = [chunk for chunk in chunks if _IDENTIFIER.fullmatch(chunk) and len(split(chunk)) > 1]
    units = sum(len(split(chunk)) if needs_segmenting(chunk) else 1 for chunk in chunks)
    if len(cut) > units / 2:
        return (
            f"this tokenizer cuts {cut[0][:40]!r} into {split(cut[0][:40])}. "
            "To keep such names whole, use tokenizer=whitespace."
        )
    return None


def _runs_on(script: str, pieces: list[str], usual_length: float, text: str) -> bool:
    """Return whether much of the text is in the script, in pieces that are too long to be words."""
    lengths = [length for piece in pieces if (length := len(regex.findall(script, piece)))]
    return sum(lengths) > len(text) / 5 and sum(lengths) > usual_length * len(lengths)
