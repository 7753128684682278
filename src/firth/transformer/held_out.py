"""The batches that a Transformer is validated on.

They depend on no setting of the model, so that runs can be compared. Shapes: B rows of T tokens.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firth.core import random
from firth.corpus.store import Stream
from firth.transformer.common_gaps import GAPS, as_batch, common_rows
from firth.transformer.stream import CircularStream
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary

_STRETCH, _STRETCHES_AT_ONCE = 1024, 8
_COMMON_CHARACTERS = 2  # for each held-out token that is asked for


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
        return {
            kind: (float(nll_BT[counted_BT].sum()), int(counted_BT.sum()))
            for kind, counted_BT in kinds.items()
        }

    def windows(self, length: int) -> Iterator[tuple[Text, np.ndarray]]:
        for start in range(0, self.gap_BT.shape[1], length):
            yield self.text[:, start : start + length], self.gap_BT[:, start : start + length]


def held_out_text(stream: Stream, vocabulary: Vocabulary, tokens: int) -> list[HeldOut]:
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
        characters = sum(row.characters for row in own)
        batches[at] = batch._replace(
            common=HeldOut(*as_batch(own, vocabulary), at, gap_characters=characters)
        )
    return batches
