"""A tokenizer's ids with the special ones that a Transformer needs, and where its words begin."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count, groupby

import numpy as np
import regex

from firth.corpus.tokenizer import Tokenizer

SPECIAL_TOKENS = ("<eod>", "<sep>", "<cls>", "<pad>", "<mask>")
# A character that joins its neighbours into a word. In scripts without spaces, each token counts as a word.
# U+FFFD is what a byte that is only part of a character decodes to.
_JOINS = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])[\w\ufffd]")


class Vocabulary:
    """A special token that the tokenizer lacks gets an id after its last."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        spare = count(tokenizer.size)
        ids = [
            next(spare) if (own := tokenizer.special_id(token)) is None else own for token in SPECIAL_TOKENS
        ]
        self.eod, self.sep, self.cls, self.pad, self.mask = ids
        self.size = next(spare)
        self.ordinary_ids = np.setdiff1d(np.arange(self.size), ids)
        self._spellings = dict(zip(ids, SPECIAL_TOKENS, strict=True)) | {self.eod: "\n"}

    def decode(self, ids: Sequence[int]) -> str:
        """The text, with a line end for each end of a document."""
        runs = groupby(ids, self._spellings.__contains__)
        return "".join(
            "".join(self._spellings[token] for token in run) if special else self.tokenizer.decode(list(run))
            for special, run in runs
        )

    @cached_property
    def lossless(self) -> bool:
        """Whether tokens give their text back, so that their likelihood is the text's."""
        probe = "An Ordinary, na\xefve  qxzj \u4e2d\U0001f9ed!"
        return self.tokenizer.decode(self.tokenizer.encode([probe])[0]) == probe

    def starts_word(self, previous: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Whether each token starts a word, given the one before it."""
        continues_V, unfinished_V = self._edges
        return ~(unfinished_V[previous] & continues_V[ids])

    @cached_property
    def _edges(self) -> np.ndarray:
        # Tokenizers mark words in different ways, but all of them decode a token after a word as it is written.
        anchor = self.tokenizer.encode(["a"])[0]
        skip = len(self.tokenizer.decode(anchor))
        edges = np.zeros((2, self.size), bool)
        for token in self.ordinary_ids.tolist():
            text = self.tokenizer.decode([*anchor, token])[skip:]
            edges[:, token] = bool(_JOINS.match(text[:1])), text == " " or bool(_JOINS.match(text[-1:]))
        return edges
