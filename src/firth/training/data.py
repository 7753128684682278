"""The DataModule behind every model. A training batch is a pure function of the seed and the step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from lightning import LightningDataModule, Trainer

from firth.core import checks
from firth.core.settings import Configurable
from firth.corpus import Corpus
from firth.corpus.store import Stream
from firth.training.ranks import Ranks


class CorpusData(Configurable, LightningDataModule, ABC):
    def __init__(self, corpus: Corpus, val_tokens: int, seed: int) -> None:
        super().__init__()
        self.corpus = corpus
        self.val_tokens = checks.integer("loader.val_tokens", val_tokens)
        self.seed = checks.integer("seed", seed, low=0)
        self.ranks = 1  # that will share the batches
        self.repeat: int | None = None  # if set, train on only so many batches, again and again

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
        return Epoch(self, self.trainer)

    def val_dataloader(self) -> "Batches":
        return Batches(self.held_out_batches(self.corpus.store.val), Ranks.of(self.trainer))

    def test_dataloader(self) -> "Batches":
        return Batches(self.held_out_batches(self.corpus.store.test), Ranks.of(self.trainer))


class Epoch:
    """It keeps no position of its own: the trainer's count of steps is the whole state of the data."""

    def __init__(self, data: CorpusData, trainer: Trainer) -> None:
        self.data = data
        self.trainer = trainer

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        while True:  # Lightning stops at the length
            step = self.trainer.global_step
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
