"""Which passages are held out.

Held-out text is taken in runs of consecutive passages, evenly through the corpus. The choice depends on the
text alone: not on the seed, and not on the tokenizer, which is fitted on what remains.
"""

import math
from collections.abc import Iterable, Iterator

from firth.corpus.passages import Passage

SPLITS = ("train", "val", "test")

# Runs grow with the text read so far, in characters: a small corpus still gets several, and a large one
# gets runs that are long enough to give a model context.
_SHORTEST_RUN, _LONGEST_RUN = 16, 8192


def assign(passages: Iterable[Passage], fractions: dict[str, float]) -> Iterator[tuple[str, Passage]]:
    """Each passage with its split. `fractions` gives the share of the characters for each held-out split."""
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
        else:  # no split will be owed a run before this
            ends = [(size + _run_length(size)) / fractions[name] for name, size in held.items()]
            idle_until = min(ends, default=math.inf) - 1
        position += len(passage.text)
        # Words on the two sides of a gap were never neighbours.
        yield split, (passage if split == previous else Passage(passage.text, True))
        previous = split


def _run_length(held: float) -> float:
    return max(_SHORTEST_RUN, min(held / 8, _LONGEST_RUN))
