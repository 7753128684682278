"""Assigns passages to the training, validation and test splits.

Held-out text is taken in runs of consecutive passages, spread evenly through the corpus. The choice depends only
on the text. It does not depend on the seed, or on the tokenizer, which is fitted on the text that remains.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress

import numpy as np

from firth.corpus.passages import Passage, batches

SPLITS = ("train", "val", "test")
_TRAIN = 0

# The length of a run, in characters, grows with the text read so far. A small corpus therefore still gets
# several runs, and a large one gets runs that are long enough to give a model context.
_SHORTEST_RUN, _LONGEST_RUN = 16, 8192


class Splitter:
    """Assigns consecutive passages. `fractions` gives each held-out split's share of the characters."""

    def __init__(self, fractions: Mapping[str, float]) -> None:
        self.fractions = {SPLITS.index(split): fraction for split, fraction in fractions.items() if fraction}
        self.held = dict.fromkeys(self.fractions, 0)
        self.position, self.idle_until, self.previous = 0, 0.0, _TRAIN

    def assign(self, characters_P: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the place in `SPLITS` of the next P passages, given their lengths, and where the split changes.

        A change starts a new document, since the words on either side of a cut were not neighbours.
        """
        split_P, before = np.zeros(len(characters_P), np.int8), self.previous
        positions = (self.position + np.append(0, characters_P.cumsum())).tolist()
        at = bisect_left(positions, self.idle_until)
        while at < len(split_P):
            split_P[at] = self.previous = self._owed(positions[at])
            if self.previous != _TRAIN:
                self.held[self.previous] += positions[at + 1] - positions[at]
            else:  # skip to the first position at which a split could be owed a run
                ends = [
                    (size + _run_length(size)) / self.fractions[split] for split, size in self.held.items()
                ]
                self.idle_until = min(ends, default=math.inf) - 1
            at = bisect_left(positions, self.idle_until, at + 1)
        self.position = positions[-1]
        return split_P, np.diff(split_P, prepend=before) != 0

    def _owed(self, position: int) -> int:
        chosen = _TRAIN
        for split, characters in self.held.items():
            share = self.fractions[split] * position
            owed = share - characters
            if split == self.previous and owed > 0:
                return split
            if owed >= _run_length(share):
                chosen = split
        return chosen


def training_texts(passages: Iterable[Passage], fractions: Mapping[str, float]) -> Iterator[str]:
    """Yield the text of each passage that is not held out."""
    splitter = Splitter(fractions)
    for texts, _ in batches(passages):
        yield from compress(texts, splitter.assign(np.array(list(map(len, texts))))[0] == _TRAIN)


def _run_length(held: float) -> float:
    return max(_SHORTEST_RUN, min(held / 8, _LONGEST_RUN))
