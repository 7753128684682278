"""The DataModule of the fine-tuned models."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from firth.core import checks, random
from firth.core.errors import FirthError
from firth.core.instantiation import Trust
from firth.core.settings import construct, find_class, section
from firth.corpus import HuggingFaceDataset
from firth.finetune.data import Labelled
from firth.finetune.datasets import OWN_KEYS, LabelledDataset
from firth.finetune.examples import Example
from firth.finetune.labels import in_order
from firth.training.data import LABELS_NEED_A_CLASSIFIER, CorpusData


class LabelledData(CorpusData):
    """Each epoch goes through the examples in a new order."""

    model_kind = ("classifier", "tagger", "qa")
    corpus: Any

    def __init__(self, corpus: Labelled, batch_size: int = 32, seed: int = 0) -> None:
        if not isinstance(corpus, Labelled):
            raise FirthError("A classifier needs labels. Use data=labelled.")
        super().__init__(corpus, 1, seed)  # type: ignore[arg-type]
        self.batch_size = checks.integer("loader.batch_size", batch_size)
        self._order: tuple[int, np.ndarray] = (-1, np.empty(0))

    @classmethod
    def make_corpus(cls, config: Mapping[str, Any], trust_code: Trust) -> Labelled:
        data = section(config, "data")
        if not issubclass(kind := find_class("data", data, trust_code), Labelled | HuggingFaceDataset):
            raise FirthError(LABELS_NEED_A_CLASSIFIER)
        if "tokenizer" in config:
            raise FirthError(
                "A fine-tuned model has the tokenizer of the model in init_from. Leave tokenizer out."
            )
        if issubclass(kind, Labelled):
            return construct("data", data, trust_code)
        given = {key: value for key in OWN_KEYS if (value := data.pop(key, None)) is not None}
        data.pop("train_all_words", None)  # it has the vocabulary of its model
        return LabelledDataset(construct("data", data, trust_code), **given)

    @property
    def smallest_batch(self) -> float:
        return len(self.corpus.store.train) // self.steps_per_epoch

    @property
    def label_counts(self) -> dict[str, int]:
        counts = self.corpus.label_counts(self.corpus.store.train)
        return {label: counts[label] for label in (in_order if self.corpus.rules > 1 else sorted)(counts)}

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.corpus.store.train) / self.batch_size)

    def counts(self) -> np.ndarray:
        return np.array(list(self.label_counts.values()) or [len(self.corpus.store.train)])

    def train_batch(self, step: int) -> list[Example]:
        train, steps = self.corpus.store.train, self.steps_per_epoch
        epoch, index = divmod(step, steps)
        if self._order[0] != epoch:
            self._order = epoch, random.generator(self.seed, "order", epoch).permutation(len(train))
        return [
            train[row]
            for row in self._order[1][index * len(train) // steps : (index + 1) * len(train) // steps]
        ]

    def held_out_batches(self, stream: Any) -> list[list[Example]]:
        rows = sorted(stream, key=lambda example: sum(map(len, example.texts)))
        return [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]
