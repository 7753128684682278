"""Validation on a mixture, which scores each source and all of them together.

The sources count equally in the overall scores, so that runs with different weights can be compared.
"""

from collections.abc import Callable, Collection
from itertools import product
from typing import Any, NamedTuple

from firth.corpus.store import TokenStore
from firth.training.records import Sums


class OfSource(NamedTuple):
    """A held-out batch from one of the `sources`, with the weight of its tokens in the overall scores."""

    batch: Any
    name: str
    sources: Collection[str]
    weight: float

    def sums(self, own: Sums) -> Sums:
        """Return the batch's sums with their weight, and each source's NLL. All ranks need the same metrics."""
        found: Sums = {
            name: (total * self.weight, count * self.weight) for name, (total, count) in own.items()
        }
        for source, name in product(self.sources, sorted(own.keys() & {"nll", "text_nll"})):
            found[f"{source}/{name}"] = own[name] if source == self.name else (0, 0)
        return found


def batches_by_source(
    store: TokenStore, split: str, batches_of: Callable[[Any], list[Any]], most: int
) -> list[OfSource]:
    """Return the held-out batches of each source, which hold at `most` so many tokens."""
    batches = []
    for name, part in zip(store.shares, store.parts, strict=True):
        if tokens := min(len(stream := getattr(part, split)), most):
            batches += [OfSource(own, name, list(store.shares), 1 / tokens) for own in batches_of(stream)]
    return batches
