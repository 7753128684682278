"""What skip-gram and CBOW share: the input table, the choice of engine, and validation.

`loss` is the model's definition. The fused engine runs only while its kernel computes the same gradient.
"""

import logging
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from firth.approximation import Approximation, HierarchicalSoftmax, NegativeSampling
from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus.ngrams import NGrams
from firth.corpus.store import Stream
from firth.corpus.words import WordLevelTokenizer
from firth.evaluation.metrics import WordScores
from firth.evaluation.sets import SetNames
from firth.evaluation.words import TOP_WORDS
from firth.training.learner import Learner, Sums
from firth.training.optimizers import Factory
from firth.training.records import Setup, Showcase, Step
from firth.training.row_adagrad import ADAGRAD_RATE, RowAdagrad
from firth.word2vec.data import Stretches, Word2VecData, held_out_stretches
from firth.word2vec.engines import ENGINES, choose_engine
from firth.word2vec.engines.base import Engine, trial_optimizer
from firth.word2vec.inheritance import FromWordVectors
from firth.word2vec.inputs import SubwordEmbedding, WordEmbedding
from firth.word2vec.likelihood import likelihoods
from firth.word2vec.showcase import SEARCHED_WORDS, showcase
from firth.word2vec.windows import PaddedWindows, Windows, WindowSampler

log = logging.getLogger(__name__)


class Word2Vec(Learner):
    """The settings are explained in `conf/family/word2vec.yaml`."""

    kind = "word-vectors"
    token_name = "words"
    inheritance = FromWordVectors()
    lr_floor = 1e-4  # as in word2vec.c
    default_lr: ClassVar[dict[str, float]]

    uses_sgd = uses_adagrad = False

    def __init__(
        self,
        approximation: Approximation | None = None,
        *,
        dim: int = 100,
        window: int = 5,
        subsample: float = 1e-3,
        engine: str = "auto",
        optimizer: str | Factory | None = None,
        lr: float | None = None,
        merge_every: int | None = None,
        similarity: SetNames = None,
        analogies: SetNames = None,
        deterministic: bool = False,
        seed: int = 0,
        scheduler: Factory | None = None,
        subwords: bool = False,
        min_n: int = 3,
        max_n: int = 6,
        buckets: int = 2_000_000,
    ) -> None:
        if optimizer is not None and not callable(optimizer):
            checks.choice("model.optimizer", optimizer, ("sgd", "adagrad", "row_adagrad", "adam"))
        super().__init__(seed, optimizer, scheduler)
        self.approximation = NegativeSampling() if approximation is None else approximation
        checks.instance("The approximation", self.approximation, Approximation, "NegativeSampling()")
        self.approximation.default_to(noise_words=5, exclude="window")
        self.dim = checks.integer("model.dim", dim, high=100_000)
        self.window = checks.integer("model.window", window, high=10_000)
        self.subsample = checks.number("model.subsample", subsample, below=1)
        self.engine = checks.choice(
            "model.engine", engine, ["auto", *dict.fromkeys(kind.name for kind in ENGINES)]
        )
        self.lr = None if lr is None else checks.number("model.lr", lr, positive=True)
        self.merge_every = None if merge_every is None else checks.integer("model.merge_every", merge_every)
        self.deterministic = checks.flag("deterministic", deterministic)
        self.similarity, self.analogies = _plain(similarity), _plain(analogies)
        self.subwords = checks.flag("model.subwords", subwords)
        self.min_n = checks.integer("model.min_n", min_n, high=100)
        self.max_n = checks.integer("model.max_n", max_n, low=min_n, high=100)
        self.buckets = checks.integer("model.buckets", buckets, high=2**31 - 1)
        if not subwords and (min_n, max_n, buckets) != (3, 6, 2_000_000):
            raise FirthError("model.min_n, model.max_n and model.buckets need model.subwords=true.")
        self._engine_class: type[Engine] | None = None
        self._running: Engine | None = None

    # What each model provides.

    @abstractmethod
    def loss(self, windows: PaddedWindows) -> Tensor:
        """The training loss, summed over the predictions."""

    @abstractmethod
    def predictions(self, windows: Windows) -> int:
        """How many terms that sum has."""

    @abstractmethod
    def questions(self, windows: PaddedWindows) -> tuple[Tensor, Tensor, Tensor]:
        """A vector for each window (BD), the words that it predicts (BT), and which of those count (BT)."""

    def input_words(self, windows: PaddedWindows) -> Tensor | None:
        """The words from which each of those vectors is made, as BN, with any of them repeated as padding."""
        return None

    def kernel_inputs(self) -> int:
        """How the fused kernel forms its input rows."""
        raise NotImplementedError

    # Setting up.

    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        ids, counts_V = len(counts_V), counts_V[:-1]  # the last id is of the rare words, which are dropped
        self.sampler = WindowSampler(counts_V, ids, self.window, self.subsample)
        self.embedding = self._make_embedding(counts_V, empty)
        if empty:
            self.approximation.build_empty(counts_V, self.dim)
        else:
            self.approximation.build(counts_V, self.dim, self.seed)
        kept_V = np.maximum(counts_V, 1) * self.sampler.keep_V
        self.unigram_nll_V: Tensor
        self.register_buffer("unigram_nll_V", torch.tensor(-np.log(kept_V / kept_V.sum())).float(), False)

    def _make_embedding(self, counts_V: np.ndarray, empty: bool) -> WordEmbedding | SubwordEmbedding:
        embedding: WordEmbedding | SubwordEmbedding
        if self.subwords:
            words = [] if empty else self.words
            embedding = SubwordEmbedding(
                NGrams(self.min_n, self.max_n, self.buckets), words, counts_V, self.dim
            )
        else:
            embedding = WordEmbedding.from_pretrained(torch.empty(len(counts_V), self.dim), freeze=False)
        start_RD = embedding.weight.detach()
        random.generator(self.seed, "embedding").random(dtype=np.float32, out=start_RD.numpy())
        start_RD.mul_(2).sub_(1).div_(self.dim)
        return embedding

    @property
    def words(self) -> list[str]:
        assert isinstance(self.tokenizer, WordLevelTokenizer)
        return self.tokenizer.words

    @property
    def tables(self) -> tuple[Tensor, Tensor]:
        return self.embedding.weight, self.approximation.weight

    @property
    def sums_loss(self) -> bool:
        """If true, the loss of a batch is a sum, and the rate is for one prediction. Otherwise it is a mean."""
        return self.uses_sgd or self.uses_adagrad

    def provenance(self) -> dict[str, Any]:
        return {"ngrams": [self.min_n, self.max_n, self.buckets]} if self.subwords else {}

    def derived_tensors(self) -> dict[str, Tensor]:
        return {"vectors": self.embedding.vectors()} if self.subwords else {}

    def resolve_defaults(self, data: Word2VecData, setup: Setup) -> None:
        if self._engine_class and self._trainer and self._trainer.state.fn != "fit":
            return
        self._engine_class = engine = choose_engine(self, setup)
        self.engine, self.uses_autograd, self.prefers_cpu = (
            engine.name,
            engine.uses_autograd,
            engine.prefers_cpu,
        )
        if self.merge_every and not self.prefers_cpu:
            raise FirthError("model.merge_every applies to the fused engine on a CPU. Leave it out.")
        self.optimizer = self.optimizer or engine.default_optimizer(self, setup)
        optimizer = trial_optimizer(self, self.optimizer)
        self.uses_sgd, self.uses_adagrad = (
            isinstance(optimizer, kind) for kind in (torch.optim.SGD, RowAdagrad)
        )
        self.lr = self.lr or self._default_lr()
        self._optimizer_name = type(optimizer).__name__ if optimizer else "its own optimiser"
        # Adagrad's first steps move every frequent row by the whole rate, all at once and much alike.
        self.warmup_steps = 50 if self.uses_adagrad else 0
        self.default_batch_size = engine.default_batch_size(self, len(data.corpus.store.train), setup)
        if not hasattr(self, "word_scores"):
            self.word_scores = WordScores(self.similarity, self.analogies)

    def _default_lr(self) -> float:
        """Against noise words, the fused engine gains from a higher rate than word2vec.c's. A tree does not."""
        if self.uses_adagrad:
            return ADAGRAD_RATE / (2 if isinstance(self.approximation, HierarchicalSoftmax) else 1)
        if self.defaults > 1 and not self.uses_autograd and isinstance(self.approximation, NegativeSampling):
            return self.default_lr.get("fused_noise", self.default_lr["sgd"])
        return self.default_lr["sgd" if self.uses_sgd else "adam"]

    def outline(self) -> str:
        words = self.embedding.num_embeddings
        ngrams = f" with {len(self.embedding.weight) - words:,} n-grams" if self.subwords else ""
        engine = f"{self.engine} engine with {self._optimizer_name}"
        return f"{words:,} vectors of {self.dim}{ngrams}, {type(self.approximation).__name__}, {engine}"

    def trainer_defaults(self, steps_per_epoch: int, steps: int | None, device: str) -> dict[str, Any]:
        return {"max_steps": steps or 5 * steps_per_epoch}

    def chance_loss(self) -> float:
        return self.approximation.chance_loss()

    def showcase(self, data: Word2VecData) -> Showcase:
        return showcase(
            self.words[:SEARCHED_WORDS], self.embedding.vectors(SEARCHED_WORDS).float().cpu().numpy()
        )

    # Training.

    def on_train_start(self) -> None:
        if self.sums_loss and self.trainer.gradient_clip_val:
            log.warning(
                "Warning: the loss is a sum over the batch, so a low gradient_clip_val stops learning."
            )
        self._engine()  # Numba compiles or loads its kernels here, and not on the clock of the first step

    def compute_loss(self, batch: Stretches) -> Step:
        return self._engine().step(batch)

    def teardown(self, stage: str) -> None:
        if self._running:
            self._running.close()
            self._running = None

    @contextmanager
    def sparse_gradients(self) -> Iterator[None]:
        """Within it, the gradient of each table holds only the rows that were looked up."""
        self.embedding.sparse = self.approximation.sparse = True
        try:
            yield
        finally:
            self.embedding.sparse = self.approximation.sparse = False

    def _engine(self) -> Engine:
        assert self._engine_class
        self._running = self._running or self._engine_class(self)
        return self._running

    # Validation.

    def held_out_batches(self, stream: Stream, tokens: int) -> list[Stretches]:
        return held_out_stretches(stream, tokens) if len(stream) else []

    def evaluate(self, batch: Stretches) -> Sums:
        windows = self.sampler(batch.stream, batch.spans, batch.key)
        padded = PaddedWindows.on(self.device, windows, self.window, 0)
        return likelihoods(
            self.approximation, self.unigram_nll_V, *self.questions(padded), self.input_words(padded)
        )

    def evaluate_fully(self, batch: Stretches) -> Sums:
        return self.evaluate(batch)

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        if self.trainer.testing:  # the word sets are not part of the test split
            return means
        self.word_scores.update(self.words, self.embedding.vectors(TOP_WORDS))
        return means | self.approximation.figures() | self.word_scores.compute()


def _plain(names: SetNames) -> list[str] | None:
    """A `Path` among the settings would make a checkpoint unloadable with `weights_only`."""
    if names is None:
        return None
    paths = [Path(str(name)).expanduser() for name in (names if isinstance(names, list | tuple) else [names])]
    return [str(path.absolute() if path.is_file() else path) for path in paths]
