"""The batches that a Transformer is validated on.

They depend on no setting of the model, so that runs can be compared. The common gaps depend on the text alone, so
that models with different tokenizers fill the same ones. Shapes: B rows of T tokens.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import regex

from firth.core import random
from firth.corpus.streams import END, Documents
from firth.transformer.objectives.permutations import Span
from firth.transformer.stream import CircularStream
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary

_STRETCH, _STRETCHES_AT_ONCE = 1024, 8
_COMMON_CHARACTERS = 2  # for each held-out token that is asked for
# A word, with the space before it. No token of Firth's tokenizers spans two of these.
_WORD = regex.compile(r"[^\S\n]?(?:[\p{L}\p{M}]+|\p{N}+|[^\s\p{L}\p{M}\p{N}]+)|\s")
GAPS = Span(k=6, left_to_right=0.0, every_token=0.0)  # how held-out gaps are drawn
_STRETCH_WORDS, _MOST_BYTES = 512, 4  # in a row, and in a character


class HeldOut(NamedTuple):
    """Long rows of held-out text, with their gaps and a key for any further random draws."""

    text: Text
    gap_BT: np.ndarray
    key: int
    common: "HeldOut | None" = None  # more text, with gaps that are the same for any lossless tokenizer
    gap_characters: int = 0  # in such gaps

    def by_gap_length(self, nll_BT: np.ndarray, name: str) -> dict[str, tuple[float, int]]:
        """Return the sum and the count of the NLL over all gaps, over gaps of one token, and over longer ones."""
        gap_BT, padded = self.gap_BT, np.pad(self.gap_BT, [(0, 0), (1, 1)])
        long_BT = gap_BT & (padded[:, :-2] | padded[:, 2:])
        kinds = {name: gap_BT, f"short_{name}": gap_BT & ~long_BT, f"long_{name}": long_BT}
        return {kind: (float(nll_BT[own_BT].sum()), int(own_BT.sum())) for kind, own_BT in kinds.items()}

    def windows(self, length: int, masked: bool = False) -> Iterator[tuple[Text, np.ndarray]]:
        """Yield the text and its gaps in windows, which keep any document mask only if `masked` is true."""
        text = self.text if masked else self.text.unmasked()
        for start in range(0, self.gap_BT.shape[1], length):
            yield text[:, start : start + length], self.gap_BT[:, start : start + length]


def held_out_text(stream: Documents, vocabulary: Vocabulary, tokens: int) -> list[HeldOut]:
    """Return about so many tokens, in rows that are spread evenly over the stream."""
    circle = CircularStream(stream, vocabulary)
    size = min(tokens, len(circle))
    if not size:
        return []
    rows = math.ceil(size / _STRETCH)
    row_B1, place_T = np.arange(rows)[:, None], np.arange(min(size, _STRETCH))
    start_B1 = row_B1 * _STRETCH + row_B1 * (len(circle) - size) // rows
    text = circle.text(start_B1 + place_T, np.ones_like(row_B1))
    present_BT = row_B1 * _STRETCH + place_T < size
    ids_BT = np.where(present_BT, text.ids_BT, vocabulary.pad)
    text = replace(text, ids_BT=ids_BT, eligible_BT=present_BT, present_BT=present_BT, backwards_BT=None)
    gap_BT = GAPS.targets(text, random.generator(0, "gaps"))
    parts = [slice(first, first + _STRETCHES_AT_ONCE) for first in range(0, rows, _STRETCHES_AT_ONCE)]
    batches = [HeldOut(text[part], gap_BT[part], part.start) for part in parts]
    common = common_rows(stream, vocabulary, _COMMON_CHARACTERS * tokens) if vocabulary.lossless else []
    for at, batch in enumerate(batches[: len(common)]):
        own = common[at :: len(batches)]
        more = HeldOut(*as_batch(own, vocabulary), at, gap_characters=sum(row.characters for row in own))
        batches[at] = batch._replace(common=more)
    return batches


class Row(NamedTuple):
    ids_T: np.ndarray
    gap_T: np.ndarray
    characters: int  # in its gaps


def common_rows(stream: Documents, vocabulary: Vocabulary, characters: int) -> list[Row]:
    """Return about so many characters, with one word in six in a gap. The tokenizer must be lossless."""
    words = _WORD.findall("".join(_documents(stream, vocabulary, characters)))
    rows = []
    for first in range(0, len(words), _STRETCH_WORDS):
        own = words[first : first + _STRETCH_WORDS]
        gap_W, encoded = _gaps(len(own), first), vocabulary.encode(own)
        ids_T = np.array([token for ids in encoded for token in ids], np.int64)
        hidden = sum(len(word) for word, gap in zip(own, gap_W, strict=True) if gap)
        rows.append(Row(ids_T, gap_W.repeat(list(map(len, encoded))), hidden))
    return rows


def as_batch(rows: list[Row], vocabulary: Vocabulary) -> tuple[Text, np.ndarray]:
    """Return the rows as a padded batch, and the positions of its gaps."""
    length_B1 = np.array([[len(row.ids_T)] for row in rows])
    present_BT = np.arange(length_B1.max()) < length_B1
    ids_BT, gap_BT = np.full(present_BT.shape, vocabulary.pad), np.zeros_like(present_BT)
    ids_BT[present_BT] = np.concatenate([row.ids_T for row in rows])
    gap_BT[present_BT] = np.concatenate([row.gap_T for row in rows])
    previous_BT = np.pad(ids_BT[:, :-1], [(0, 0), (1, 0)], constant_values=vocabulary.eod)
    starts_word_BT = vocabulary.starts_word(previous_BT, ids_BT)
    return Text(ids_BT, previous_BT, starts_word_BT, present_BT, present_BT), gap_BT


def _documents(stream: Documents, vocabulary: Vocabulary, characters: int) -> Iterator[str]:
    """Yield runs of neighbouring documents from all over the stream, until they have so many characters."""
    count = stream.documents
    run = math.isqrt(count) or 1
    for first in run * random.generator(0, "documents").permutation(-(-count // run)):
        for document in range(first, min(first + run, count)):
            start, stop = stream.starts(np.array([document, document + 1]))
            within = np.arange(min(stop - start, _MOST_BYTES * characters))
            ids = stream.take(np.full_like(within, document), within)
            text = vocabulary.decode(np.where(ids == END, vocabulary.eod, ids).tolist())[:characters]
            yield text
            if not (characters := characters - len(text)):
                return


def _gaps(words: int, key: int) -> np.ndarray:
    """Return the spans that `permutation=span` would draw if each word were one token."""
    all_1W = np.ones((1, words), bool)
    return GAPS.targets(Text(*[all_1W] * 5), random.generator(0, "common gaps", key))[0]
