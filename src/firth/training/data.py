"""The DataModule that every other derives from. A training batch depends only on the seed and its number."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from lightning import LightningDataModule, Trainer

from firth.config.settings import Configurable
from firth.core import checks
from firth.core.errors import FirthError
from firth.corpus import Corpus
from firth.training.by_source import batches_by_source
from firth.training.ranks import Ranks

if TYPE_CHECKING:
    from firth.training.module import BaseModule


def batches_done(trainer: Trainer) -> int:
    """Return the number of batches since the start of the run."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]


class CorpusData(Configurable, LightningDataModule, ABC):
    """The base class of the DataModules. Batches stay on the host, and a model sends what it makes of them."""

    model_kind: ClassVar[str | tuple[str, ...] | None] = None  # the `kind` of the models that it feeds

    def __init__(self, corpus: Corpus, val_tokens: int, seed: int) -> None:
        super().__init__()
        if not hasattr(type(corpus), "store"):
            checks.instance("The corpus", corpus, Corpus, "Corpus(TextFiles(path), WordTokenizer())")
        self.corpus = corpus
        self.val_tokens = checks.integer("loader.val_tokens", val_tokens)
        self.seed = checks.integer("seed", seed, low=0)
        self.repeat: int | None = None  # if set, train on only so many batches, again and again

    @property
    def smallest_batch(self) -> float:
        """The fewest rows in a batch, if the ranks divide a batch by rows."""
        return math.inf

    def check_suits(self, model: "BaseModule", ranks: int) -> None:
        """Refuse a model or a number of ranks that this data cannot feed."""
        kinds = self.model_kind if isinstance(self.model_kind, tuple) else [self.model_kind or model.kind]
        if model.kind not in kinds:
            raise FirthError(f"{type(model).__name__} does not train on {type(self).__name__}.")
        if self.smallest_batch < ranks:
            raise FirthError(
                f"A batch has {self.smallest_batch} row(s) for all {ranks} ranks together, "
                "and each needs one. Raise loader.batch_size."
            )

    @property
    @abstractmethod
    def steps_per_epoch(self) -> int: ...

    @abstractmethod
    def train_batch(self, step: int) -> Any:
        """Return the whole batch for a step of the run. Each rank trains on its share of it."""

    @abstractmethod
    def held_out_batches(self, stream: Any) -> list[Any]:
        """Return about `val_tokens` tokens of a split, which are the same for any seed."""

    def held_out(self, split: str) -> list[Any]:
        """Return the batches of a held-out split. Each source of a mixture has its own."""
        store = self.corpus.store
        if getattr(store, "shares", None):
            return batches_by_source(store, split, self.held_out_batches, self.val_tokens)
        return self.held_out_batches(getattr(store, split))

    def counts(self) -> np.ndarray:
        """Return how often each of the model's ids occurs in training."""
        return self.corpus.store.counts

    def prepare_data(self) -> None:
        """Tokenise the corpus, unless its tokens are in the cache already."""
        _ = self.corpus.store

    def transfer_batch_to_device(self, batch: Any, *_: Any) -> Any:
        return batch

    def train_dataloader(self) -> "Epoch":
        return Epoch(self)

    def val_dataloader(self) -> "Batches":
        return Batches(self.held_out("val"), Ranks.of(self.trainer))

    def test_dataloader(self) -> "Batches":
        return Batches(self.held_out("test"), Ranks.of(self.trainer))


class Epoch:
    """The training batches. Under a Trainer, its count of batches is the whole state of the data."""

    def __init__(self, data: CorpusData) -> None:
        self.data, self._done = data, 0

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        trainer, repeat = self.data.trainer, self.data.repeat
        is_fitting = trainer is not None and trainer.state.status == "running"
        for _ in range(len(self)):
            step = batches_done(trainer) if trainer and is_fitting else self._done
            self._done += 1
            yield self.data.train_batch(step % repeat if repeat else step)


class Padding(NamedTuple):
    """A held-out batch that this rank runs but does not count."""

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
