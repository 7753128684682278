"""The placement of special tokens around a text or a pair, and the collation of rows into a batch.

Shapes: B rows of T tokens, packed into R rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from firth.interop.huggingface.tokenizer import FIRST, SECOND, PublishedTokenizer, Template
from firth.transformer.backbones.base import NEVER, PADDING
from firth.transformer.text import Columns
from firth.transformer.vocabulary import Vocabulary


class Row(NamedTuple):
    ids: list[int]
    segments: list[int]
    starts: list[int]  # the index at which each text starts


class Layout(NamedTuple):
    single: Template
    pair: Template
    filler: int  # the token of a row that would otherwise be empty

    @classmethod
    def of(cls, vocabulary: Vocabulary, ends_with_cls: bool) -> "Layout":
        """Return a pretrained tokenizer's layout, or else `eod A sep B`, which may end in `sep cls` as in XLNet."""
        if isinstance(tokenizer := vocabulary.tokenizer, PublishedTokenizer):
            return cls(tokenizer.template(pair=False), tokenizer.template(pair=True), vocabulary.eod)
        single = [(vocabulary.eod, 0), (FIRST, 0)]
        pair = [*single, (vocabulary.sep, 0), (SECOND, 1)]
        if ends_with_cls:
            single += [(vocabulary.sep, 0), (vocabulary.cls, 2)]
            pair += [(vocabulary.sep, 1), (vocabulary.cls, 2)]
        return cls(single, pair, vocabulary.eod)

    def specials(self, texts: int) -> int:
        return len(self.pair if texts > 1 else self.single) - texts

    def row(self, *texts: Sequence[int]) -> Row:
        row = Row([], [], [])
        for token, segment in self.pair if len(texts) > 1 else self.single:
            if token in (FIRST, SECOND):
                row.starts.append(len(row.ids))
            part = texts[token == SECOND] if token in (FIRST, SECOND) else [token]
            row.ids.extend(part)
            row.segments.extend([segment] * len(part))
        return row if row.ids else Row([self.filler], [0], row.starts)


def even_parts(ids: list[int], size: int) -> list[list[int]]:
    """Divide tokens into as few parts of at most `size` as possible, all of nearly the same length."""
    count = math.ceil(len(ids) / size) if ids else 1
    return [ids[n * len(ids) // count : (n + 1) * len(ids) // count] for n in range(count)]


def batch_of(rows: Sequence[Row], ordered: bool, pack: bool) -> tuple[Columns, np.ndarray]:
    """Return the batch, and each token's index (B, T) in the flattened batch. Padding repeats a row's last index.

    With `pack`, short rows share a row of the batch without attending to each other, which avoids most padding.
    """
    length_B = np.array([len(row.ids) for row in rows])
    width, first_B = int(length_B.max()), np.arange(len(rows)) * length_B.max()
    if pack:
        used_R = np.zeros(len(rows), int)
        for number in np.argsort(-length_B, kind="stable"):
            shared = int((used_R + length_B[number] <= width).argmax())
            first_B[number] = shared * width + used_R[shared]
            used_R[shared] += length_B[number]
    size = (first_B.max() // width + 1) * width
    ids, order, segment, position, until = arrays = np.zeros((5, size), np.int64)
    order[:], until[:] = PADDING, NEVER
    for row, first in zip(rows, first_B.tolist(), strict=True):
        own, place_T = slice(first, first + len(row.ids)), np.arange(len(row.ids))
        ids[own], segment[own], position[own] = row.ids, row.segments, place_T
        order[own], until[own] = first % width + place_T * ordered, first % width + len(row.ids)
    ids, order, segment, position, until = arrays.reshape(5, -1, width)
    columns = Columns(ids, order, segment, None, *((position, until) if pack else ()))
    return columns, first_B[:, None] + np.minimum(np.arange(width), length_B[:, None] - 1)
