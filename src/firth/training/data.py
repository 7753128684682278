"""The DataModule behind every model. A training batch is a pure function of the seed and its number."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
from lightning import LightningDataModule, Trainer

from firth.core import checks
from firth.core.errors import FirthError
from firth.core.instantiation import Trust
from firth.core.settings import Configurable, construct, find_class, section
from firth.corpus import Corpus, Source
from firth.corpus.store import Stream
from firth.training.ranks import Ranks

LABELS_NEED_A_CLASSIFIER = (
    "data=labelled and model=classifier, tagger or qa go together. For a table's text alone, use data=text."
)


def batches_done(trainer: Trainer) -> int:
    """Since the start of the run. It is the number of steps, unless Lightning accumulates gradients."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]


class CorpusData(Configurable, LightningDataModule, ABC):
    model_kind: ClassVar[str | tuple[str, ...] | None] = None
    """The `kind` of the models that it feeds."""

    def __init__(self, corpus: Corpus, val_tokens: int, seed: int) -> None:
        super().__init__()
        if not hasattr(type(corpus), "store"):
            checks.instance("The corpus", corpus, Corpus, "Corpus(TextFiles(path), WordTokenizer())")
        self.corpus = corpus
        self.val_tokens = checks.integer("loader.val_tokens", val_tokens)
        self.seed = checks.integer("seed", seed, low=0)
        self.repeat: int | None = None  # if set, train on only so many batches, again and again

    @classmethod
    def make_corpus(cls, config: Mapping[str, Any], trust_code: Trust) -> Any:
        """What this DataModule reads, from the `data` and the `tokenizer` of a config."""
        data = section(config, "data")
        if not issubclass(find_class("data", data, trust_code), Source):
            raise FirthError(LABELS_NEED_A_CLASSIFIER)
        return Corpus.described_by(
            data, construct("tokenizer", config.get("tokenizer"), trust_code), trust_code
        )

    @property
    def smallest_batch(self) -> float:
        """In rows, if the ranks share a batch out by rows."""
        return math.inf

    def check_suits(self, model: Any, ranks: int) -> None:
        kinds = self.model_kind if isinstance(self.model_kind, tuple) else [self.model_kind or model.kind]
        if model.kind not in kinds:
            raise FirthError(f"{type(model).__name__} does not train on {type(self).__name__}.")
        if self.smallest_batch < ranks:
            raise FirthError(
                f"A batch has {self.smallest_batch} row(s) for all {ranks} ranks together, "
                "and each needs one. Raise loader.batch_size."
            )

    def resolve_defaults(self, model: Any) -> None:
        """Choose the settings that are automatic, to suit a prepared model."""

    @property
    @abstractmethod
    def steps_per_epoch(self) -> int: ...

    @abstractmethod
    def train_batch(self, step: int) -> Any:
        """The whole batch for a step, counted from the start of the run. Each rank trains on its share."""

    @abstractmethod
    def held_out_batches(self, stream: Stream) -> list[Any]:
        """About `val_tokens` tokens of a split: the same ones for any seed."""

    def counts(self) -> np.ndarray:
        """How often each id that the model needs occurs in training."""
        return self.corpus.store.counts

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        """Batches stay on the host. A model sends what it makes of them."""
        return batch

    def train_dataloader(self) -> "Epoch":
        assert self.trainer is not None
        self.resolve_defaults(self.trainer.lightning_module)
        return Epoch(self, self.trainer)

    def val_dataloader(self) -> "Batches":
        return Batches(self.held_out_batches(self.corpus.store.val), Ranks.of(self.trainer))

    def test_dataloader(self) -> "Batches":
        return Batches(self.held_out_batches(self.corpus.store.test), Ranks.of(self.trainer))


class Epoch:
    """It keeps no position of its own: the trainer's count of batches is the whole state of the data."""

    def __init__(self, data: CorpusData, trainer: Trainer) -> None:
        self.data = data
        self.trainer = trainer

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        while True:  # Lightning stops at the length
            step = batches_done(self.trainer)
            yield self.data.train_batch(step % self.data.repeat if self.data.repeat else step)


class Padding(NamedTuple):
    """A batch that another rank counts."""

    batch: Any


class Batches:
    """A rank's share of the held-out batches. All ranks must take the same number of steps, or they would hang."""

    def __init__(self, batches: list[Any], ranks: Ranks) -> None:
        padding = [Padding(batch) for batch in batches[-1:]] * (-len(batches) % ranks.size)
        self.batches = (batches + padding)[ranks.rank :: ranks.size]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)
