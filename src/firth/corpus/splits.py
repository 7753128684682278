"""Assigns passages to the training, validation and test splits.

Held-out text is taken in runs of consecutive passages, spread evenly through the corpus. The choice depends only
on the text. It does not depend on the seed, or on the tokenizer, which is fitted on the text that remains.
"""

import math
from collections.abc import Iterable, Iterator

from firth.corpus.passages import Passage, SplitPassage

SPLITS = ("train", "val", "test")

# The length of a run, in characters, grows with the text read so far. A small corpus therefore still gets
# several runs, and a large one gets runs that are long enough to give a model context.
_SHORTEST_RUN, _LONGEST_RUN = 16, 8192


def assign(passages: Iterable[Passage], fractions: dict[str, float]) -> Iterator[SplitPassage]:
    """Yield each passage with its split. `fractions` gives each held-out split's share of the characters."""
    held = {split: 0 for split, fraction in fractions.items() if fraction}
    position, idle_until, previous = 0, 0.0, "train"
    for passage in passages:
        if position < idle_until:
            position += len(passage.text)
            yield "train", passage
            continue
        split = "train"
        for name, characters in held.items():
            share = fractions[name] * position
            owed = share - characters
            if name == previous and owed > 0:
                split = name
                break
            if owed >= _run_length(share):
                split = name
        if split != "train":
            held[split] += len(passage.text)
        else:  # skip the checks until the first position at which a split could be owed a run
            ends = [(size + _run_length(size)) / fractions[name] for name, size in held.items()]
            idle_until = min(ends, default=math.inf) - 1
        position += len(passage.text)
        # A change of split starts a new document, since the words on either side of a cut were not neighbours.
        yield split, (passage if split == previous else Passage(passage.text, True))
        previous = split


def _run_length(held: float) -> float:
    return max(_SHORTEST_RUN, min(held / 8, _LONGEST_RUN))
