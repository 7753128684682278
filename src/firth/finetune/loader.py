"""The DataModule of the fine-tuned models."""

import math
from typing import Any

import numpy as np

from firth.config.instantiation import find_target, instantiate
from firth.config.trust import Trust
from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus import HuggingFaceDataset
from firth.finetune.data import Labelled
from firth.finetune.datasets import OWN_KEYS, LabelledDataset
from firth.finetune.examples import Example
from firth.finetune.labels import in_order
from firth.inference.batching import batched
from firth.training.data import CorpusData

_WITHOUT_A_MODEL = 32  # examples in a batch
NEEDS_LABELS = (
    "data=labelled and model=classifier, tagger or qa go together. For a table's text alone, use data=text."
)


class LabelledData(CorpusData):
    """The DataModule of the fine-tuned models. Each epoch goes through the examples in a new order.

    Args:
        corpus: The labelled examples.
        batch_size: The largest number of examples in a step, on all ranks together. By default, the model
            chooses it.
        seed: The seed of the order.
    """

    model_kind = ("classifier", "tagger", "qa")
    corpus: Labelled  # type: ignore[assignment]

    def __init__(self, corpus: Labelled, batch_size: int | None = None, seed: int = 0) -> None:
        if not isinstance(corpus, Labelled):
            raise FirthError("A classifier needs labels. Use data=labelled.")
        super().__init__(corpus, 1, seed)  # type: ignore[arg-type]
        self.batch_size = checks.optional_integer("loader.batch_size", batch_size)
        self._order: tuple[int, np.ndarray] = (-1, np.empty(0))

    def fill_defaults(self, batch_size: int) -> None:
        self.batch_size = self.batch_size or batch_size

    @property
    def smallest_batch(self) -> float:
        return len(self.corpus.store.train) // self.steps_per_epoch

    @property
    def label_counts(self) -> dict[str, int]:
        counts = self.corpus.label_counts(self.corpus.store.train)
        return {label: counts[label] for label in (sorted if self.corpus.literal else in_order)(counts)}

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.corpus.store.train) / (self.batch_size or _WITHOUT_A_MODEL))

    def counts(self) -> np.ndarray:
        return np.array(list(self.label_counts.values()) or [len(self.corpus.store.train)])

    def train_batch(self, step: int) -> list[Example]:
        train, steps = self.corpus.store.train, self.steps_per_epoch
        epoch, index = divmod(step, steps)
        if self._order[0] != epoch:
            self._order = epoch, random.generator(self.seed, "order", epoch).permutation(len(train))
        start, stop = index * len(train) // steps, (index + 1) * len(train) // steps
        return [train[row] for row in self._order[1][start:stop]]

    def held_out_batches(self, stream: Any) -> list[list[Example]]:
        return batched(
            sorted(stream, key=lambda example: sum(map(len, example.texts))),
            self.batch_size or _WITHOUT_A_MODEL,
        )


def labelled_described_by(data: dict[str, Any], trust_code: Trust) -> Labelled:
    """Return the examples that the `data` section of a config describes."""
    if not issubclass(kind := find_target("data", data, trust_code), Labelled | HuggingFaceDataset):
        raise FirthError(NEEDS_LABELS)
    if issubclass(kind, Labelled):
        return instantiate("data", data, trust_code)
    given = {key: value for key in OWN_KEYS if (value := data.pop(key, None)) is not None}
    data.pop("train_all_words", None)  # the vocabulary is that of the pretrained model
    data.pop("workers", None)
    return LabelledDataset(instantiate("data", data, trust_code), **given)
