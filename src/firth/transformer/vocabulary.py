"""A tokenizer's ids with the special ones that a Transformer needs, and where its words begin."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count, groupby

import numpy as np
import regex

from firth.corpus.tokenizers.base import Tokenizer

SPECIAL_TOKENS = ("<eod>", "<sep>", "<cls>", "<pad>", "<mask>")
# A character that joins its neighbours into a word. In scripts without spaces, each token counts as a word.
# U+FFFD is what a byte that is only part of a character decodes to.
_JOINS = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])[\w\ufffd]")
_IN_WORD = regex.compile(r"[\w\ufffd'\u2019-]+")


class Vocabulary:
    """The ids of a tokenizer. A special token that the tokenizer lacks gets an id after its last."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        spare = count(tokenizer.size)
        ids = [next(spare) if known is None else known for known in map(tokenizer.special_id, SPECIAL_TOKENS)]
        self.eod, self.sep, self.cls, self.pad, self.mask = self.special_ids = ids
        self.unknown = tokenizer.unknown_id
        self.size = next(spare)
        self.ordinary_ids = np.setdiff1d(np.arange(self.size), ids)
        self._spellings = {} if tokenizer.has_special_tokens else dict(zip(ids, SPECIAL_TOKENS, strict=True))
        self._spellings[self.eod] = "\n"
        self.frame = tokenizer.frame
        first = self.eod if tokenizer.start is None else tokenizer.start
        self.start = [] if self.frame else [first]  # what a text begins with

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text, with a line break for each end of a document."""
        runs = groupby(ids, self._spellings.__contains__)
        return "".join(
            "".join(self._spellings[token] for token in run) if special else self.tokenizer.decode(list(run))
            for special, run in runs
        )

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the ids of each text. A line break ends a document, unless the training documents had any."""
        if self.tokenizer.keeps_line_breaks:
            return self.tokenizer.encode(texts)
        lines = iter(self.tokenizer.encode([line for text in texts for line in text.split("\n")]))
        return [[i for _ in text.split("\n") for i in (self.eod, *next(lines))][1:] for text in texts]

    def encode_after(self, text: str) -> list[int]:
        """Return the ids of a text that follows a word. Some tokenizers add a space at the start of a text."""
        alone, joined = self.encode([text, "a" + text])
        anchored = joined[: len(self._anchor)] == self._anchor and self.decode_after(alone) != text
        return joined[len(self._anchor) :] if anchored and self.unknown not in self._anchor else alone

    def decode_after(self, ids: Sequence[int]) -> str:
        """Return the text of tokens that follow a word, where all tokenizers decode them as they are written."""
        return self.decode([*self._anchor, *ids])[len(self.tokenizer.decode(self._anchor)) :]

    @cached_property
    def spellings(self) -> list[str]:
        return [self._spellings.get(token) or self.decode_after([token]) for token in range(self.size)]

    @cached_property
    def fragments(self) -> dict[int, bytes]:
        """The tokens that are not whole characters, with their bytes."""
        broken = [token for token, spelling in enumerate(self.spellings) if "\ufffd" in spelling]
        return {token: own for token in broken if (own := self.tokenizer.bytes_of(token))}

    def legible(self, ids: Sequence[int]) -> str:
        """Return the text of tokens that follow a word, with a byte that forms no character written as `\\xe4`."""
        parts = (self.fragments.get(token) or self.spellings[token].encode() for token in ids)
        return b"".join(parts).decode(errors="backslashreplace")

    def label(self, token: int) -> str:
        """Return the text of one token, with any white space made visible."""
        text = self.legible([token])
        return text if text.strip() else repr(text)[1:-1].replace(" ", "\N{OPEN BOX}")

    @cached_property
    def opens_word_V(self) -> np.ndarray:
        return np.array([s == " " or bool(_IN_WORD.fullmatch(s.removeprefix(" "))) for s in self.spellings])

    @cached_property
    def continues_word_V(self) -> np.ndarray:
        return np.array([bool(_IN_WORD.fullmatch(spelling)) for spelling in self.spellings])

    @cached_property
    def starts_with_space_V(self) -> np.ndarray:
        return np.array([spelling.startswith(" ") for spelling in self.spellings])

    @cached_property
    def carries_spaces(self) -> bool:
        """Whether the space before a word is part of its first token."""
        return any(spelling[:1] == " " and spelling.strip() for spelling in self.spellings)

    @cached_property
    def writable_V(self) -> np.ndarray:
        """Whether each token stands for some text."""
        barred = {*self.special_ids, self.unknown, *map(self.tokenizer.special_id, self.spellings)}
        if self.tokenizer.has_special_tokens:  # whose decoder may put a space before them
            barred |= {self.tokenizer.special_id(spelling.strip()) for spelling in self.spellings}
        return np.array([token not in barred for token in range(self.size)])

    @cached_property
    def _anchor(self) -> list[int]:
        return self.tokenizer.encode(["a"])[0]

    @cached_property
    def lossless(self) -> bool:
        """Whether decoding gives the text back, so that the likelihood of the tokens is that of the text."""
        probe = "An Ordinary, na\xefve  qxzj \u4e2d\U0001f9ed!"
        return self.tokenizer.decode(self.tokenizer.encode([probe])[0]) == probe

    def starts_word(self, previous: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return whether each token starts a word, given the one before it."""
        continues_V, unfinished_V = self._edges
        return ~(unfinished_V[previous] & continues_V[ids])

    @cached_property
    def _edges(self) -> np.ndarray:
        edges = np.zeros((2, self.size), bool)
        for token in self.ordinary_ids.tolist():
            text = self.spellings[token]
            edges[:, token] = bool(_JOINS.match(text[:1])), text == " " or bool(_JOINS.match(text[-1:]))
        return edges
