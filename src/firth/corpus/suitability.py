"""Signs, in a sample of a corpus, that a tokenizer of words will not find its words."""

from collections.abc import Callable, Sequence

import regex

_KANA = r"[\p{Hiragana}\p{Katakana}]"
_SOUTH_EAST_ASIAN = (
    r"[\p{Line_Break=Complex_Context}\p{Javanese}\p{Balinese}\p{Tibetan}]"  # Thai, Khmer and others
)
_IDEOGRAPHS = r"[\p{Han}\p{Yi}]"
UNSPACED = f"(?:{_IDEOGRAPHS}|{_KANA}|{_SOUTH_EAST_ASIAN})"
_SEGMENT_IT = (
    "Put spaces between its words with a segmenter for the language, and use tokenizer=whitespace. "
    "A Transformer can use tokenizer=unigram instead."
)
_IDENTIFIER = regex.compile(r"\w+(?:[-_:./#]\w+)+|\w*[^\W_]_\w+")


def advice_on(sample: Sequence[str], split: Callable[[str], list[str]]) -> str | None:
    text = " ".join(sample)
    words, chunks = split(text), text.split()

    def runs_on(script: str, pieces: list[str], usual_length: float) -> bool:
        lengths = [length for piece in pieces if (length := len(regex.findall(script, piece)))]
        return sum(lengths) > len(text) / 5 and sum(lengths) > usual_length * len(lengths)

    if len(regex.findall(_KANA, text)) > len(text) / 10:
        # A segmenter for Chinese cuts only the ideographs, and leaves each run of kana whole.
        kana_runs = regex.findall(f"{_KANA}+", text)
        uncut = len(kana_runs) == len(regex.findall(f"{_KANA}+", " ".join(words)))
        if uncut and runs_on(UNSPACED, chunks, 4):
            return f"the text looks like Japanese, whose words this tokenizer cannot find. {_SEGMENT_IT}"
    elif runs_on(r"\p{Han}", words, 3):
        return (
            "the text looks like Chinese without spaces, and this tokenizer takes whole clauses for words. "
            "Use tokenizer=chinese."
        )
    if runs_on(_SOUTH_EAST_ASIAN, words, 10) or runs_on(r"\p{Yi}", words, 4):
        return f"the text has no spaces between words, so whole clauses count as words. {_SEGMENT_IT}"
    cut = [chunk for chunk in chunks if _IDENTIFIER.fullmatch(chunk) and len(split(chunk)) > 1]
    if len(cut) > len(chunks) / 3:
        return (
            f"this tokenizer cuts {cut[0][:40]!r} into {split(cut[0][:40])}. "
            "To keep such names whole, use tokenizer=whitespace."
        )
    return None
