"""Held-out gaps that depend on the text alone, so that models with different tokenizers fill the same ones."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import regex

from firth.core import random
from firth.corpus.store import Stream
from firth.transformer.objectives.permutations import Span
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary

# A word, with the space before it. No token of Firth's tokenizers spans two of these.
_WORD = regex.compile(r"[^\S\n]?(?:[\p{L}\p{M}]+|\p{N}+|[^\s\p{L}\p{M}\p{N}]+)|\s")
GAPS = Span(k=6, left_to_right=0.0, every_token=0.0)  # how held-out gaps are drawn
_STRETCH_WORDS, _MOST_BYTES = 512, 4  # in a row, and in a character


class Row(NamedTuple):
    ids_T: np.ndarray
    gap_T: np.ndarray
    characters: int  # in its gaps


def common_rows(stream: Stream, vocabulary: Vocabulary, characters: int) -> list[Row]:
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


def _documents(stream: Stream, vocabulary: Vocabulary, characters: int) -> Iterator[str]:
    """Yield runs of neighbouring documents from all over the stream, until they have so many characters."""
    count = len(stream.offsets) - 1
    run = math.isqrt(count) or 1
    for first in run * random.generator(0, "documents").permutation(-(-count // run)):
        for document in range(first, min(first + run, count)):
            ids = stream.ids[stream.offsets[document] : stream.offsets[document + 1]]
            text = (vocabulary.decode(ids[: _MOST_BYTES * characters].tolist()) + "\n")[:characters]
            yield text
            if not (characters := characters - len(text)):
                return


def _gaps(words: int, key: int) -> np.ndarray:
    """Return the spans that `permutation=span` would draw if each word were one token."""
    all_1W = np.ones((1, words), bool)
    return GAPS.targets(Text(*[all_1W] * 5), random.generator(0, "common gaps", key))[0]
