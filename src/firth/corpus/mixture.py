"""Several sources, which training samples by weight.

Training is a sequence of slots, each of which holds a run of text. A source's share of the slots follows its
weight from the first slot on, and it gives all its text once before it gives any a second time.

Shapes: N slots; S sources; V ids.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus.passages import Passage
from firth.corpus.sources import Source
from firth.corpus.splits import SPLITS
from firth.corpus.store import TokenStore
from firth.corpus.streams import Chain
from firth.io.cache import short_hash


class Weighted(NamedTuple):
    """A source of a mixture.

    Args:
        source: The text.
        weight: Its share of the training tokens, relative to the other weights. With 0, it is only validated on.
        val_fraction, test_fraction: The shares of it to hold out, by default those of the corpus.
    """

    source: Source
    weight: float = 1.0
    val_fraction: float | None = None
    test_fraction: float | None = None


class Mixture(Source):
    """Several sources, which share one tokenizer.

    Args:
        sources: Each source's name, with a `Weighted` or a pair of the source and its weight.
    """

    def __init__(self, sources: Mapping[str, Any]) -> None:
        if not isinstance(sources, Mapping) or not sources:
            raise FirthError(
                "data=mixture needs sources. Add +data.sources.NAME.path=PATH +data.sources.NAME.weight=1 for each."
            )
        self.sources = {
            name: Weighted(own) if isinstance(own, Source) else Weighted(*own)
            for name, own in sources.items()
        }
        for name, (source, weight, *_) in self.sources.items():
            if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name):
                raise FirthError(f"The name of a source has only letters, digits, _ and -, unlike {name!r}.")
            checks.instance(f"The source {name}", source, Source, "TextFiles(path)")
            checks.number(f"data.sources.{name}.weight", weight)
            if isinstance(source, Mixture) or source.private_folder:
                raise FirthError(f"The source {name} cannot be a mixture or piped text. Give it files.")
        if not (total := sum(own.weight for own in self.sources.values())):
            raise FirthError("Every weight in data.sources is 0. Raise one.")
        self.shares = {name: own.weight / total for name, own in self.sources.items()}
        self.name = f"a mixture of {', '.join(self.sources)}"

    def passages(self, split: str = "train") -> Iterator[Passage]:
        for own in self.sources.values():
            yield from own.source.passages(split) if split in own.source.splits else ()

    def fingerprint(self) -> str:
        return short_hash([own.source.fingerprint() for own in self.sources.values()])

    def describe(self) -> dict[str, Any]:
        sources = {
            name: own.source.describe()
            | {key: value for key, value in own._asdict().items() if key != "source" and value is not None}
            for name, own in self.sources.items()
        }
        return super().describe() | {"sources": sources}

    def store(self, stores: Sequence[TokenStore], fingerprint: str) -> TokenStore:
        """Join the stores of the sources. Its counts are those that an epoch of the mixture is expected to have."""
        parts = [part for store in stores for part in store.parts or [store]]
        for name, part in zip(self.sources, parts, strict=True):
            if not len(part.train):
                raise FirthError(f"The source {name} has no training tokens. Check its path.")
        whole = stores[0]
        if len(stores) > 1:
            streams = {split: Chain([getattr(part, split) for part in parts]) for split in SPLITS}
            found = {
                split: [store.repeated.get(split, (0, 0))[0] for store in stores] for split in SPLITS[1:]
            }
            repeated = {split: (sum(own), streams[split].documents) for split, own in found.items()}
            layout = frozenset().union(*(store.layout for store in stores))
            whole = replace(whole, **streams, repeated=repeated, layout=layout)  # type: ignore[arg-type]
        scale_S = np.array(
            [
                share * len(whole.train) / len(part.train)
                for share, part in zip(self.shares.values(), parts, strict=True)
            ]
        )
        counts_SV = np.stack([part.counts for part in parts])
        counts_V = np.maximum(np.rint(scale_S @ counts_SV).astype(np.int64), counts_SV.any(0))
        ends = round(sum(scale * part.ends for scale, part in zip(scale_S, parts, strict=True)))
        return replace(
            whole, counts=counts_V, ends=ends, fingerprint=fingerprint, parts=parts, shares=self.shares
        )


def fill_slots(slot_N: np.ndarray, weights: Sequence[float]) -> tuple[list[int], list[int]]:
    """Return the source of each slot, and the number of earlier slots that this source has filled.

    The first source takes evenly spaced slots, the second takes evenly spaced ones among the rest, and so on.
    """
    source_N, turn_N = np.full(len(slot_N), -1), slot_N
    for source, weight in enumerate(weights):
        share, is_open_N = weight and weight / sum(weights[source:]), source_N < 0
        before_N = np.floor(turn_N * share).astype(np.int64)
        takes_N = is_open_N & (np.floor((turn_N + 1) * share) > before_N)
        source_N[takes_N] = source
        turn_N = np.where(takes_N, before_N, turn_N - before_N * is_open_N)
    return source_N.tolist(), turn_N.tolist()


def epochs_of(store: TokenStore, tokens: float) -> dict[str, float]:
    """Return how often training on so many tokens goes through each source of a mixture."""
    shares = zip(store.shares.items(), store.parts, strict=False)
    return {name: tokens * share / len(part.train) for (name, share), part in shares}
