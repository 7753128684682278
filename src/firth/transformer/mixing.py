"""The batches of a mixture. A row reads one source for a few steps, so that its memory holds the same text.

Shapes: B rows of T tokens.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from firth.core import random
from firth.corpus.mixture import fill_slots
from firth.corpus.streams import length_with_ends

if TYPE_CHECKING:
    from firth.transformer.data import TransformerData

STEPS_IN_A_SLOT = 16


def mixed_rows(
    data: "TransformerData", slots_before: int
) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
    """Yield the rows that read one source in one of its epochs: the source, the epoch, the rows and starts."""
    store, length = data.corpus.store, STEPS_IN_A_SLOT * data.reuse_len
    slot_B = slots_before * data.batch_size + np.arange(data.batch_size)
    runs = [math.ceil(length_with_ends(part.train) / length) for part in store.parts]
    found = defaultdict(list)
    for row, (source, turn) in enumerate(zip(*fill_slots(slot_B, list(store.shares.values())), strict=True)):
        epoch, index = divmod(turn, runs[source])
        start = length * random.scattered(index, runs[source], random.key(data.seed, "runs", source, epoch))
        is_backwards = data.bidirectional and row % 2
        found[source, epoch].append((row, start + length - 1 if is_backwards else start))
    for (source, epoch), rows in found.items():
        row_N, start_N = np.array(rows).T
        yield source, epoch, row_N, start_N
