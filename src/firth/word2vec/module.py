"""What skip-gram and CBOW share: the table of input vectors, the output layer and validation.

`loss` is the model's definition. An engine takes the training steps: by default a compiled one, as long as the
definition is unchanged, and otherwise the autograd engine, which differentiates `loss`.

Shapes: B windows; vectors of width D; V words.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from firth.approximation import Approximation, NegativeSampling
from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus.tokenizers.ngrams import NGrams
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.evaluation.metrics import WordScores
from firth.evaluation.sets import SetNames, plain_names
from firth.evaluation.words import TOP_WORDS
from firth.training.module import BaseModule
from firth.training.optimizers import Factory
from firth.training.records import Setup, Step, Sums
from firth.word2vec.data import SpanBatch, Word2VecData
from firth.word2vec.defaults import Plan, make_plan
from firth.word2vec.engine import Engine
from firth.word2vec.inputs import SubwordEmbedding, WordEmbedding
from firth.word2vec.likelihood import likelihoods
from firth.word2vec.windows import PaddedWindows, Windows, WindowSampler


class Word2Vec(BaseModule):
    """The base class of skip-gram and CBOW.

    Args:
        approximation: The output layer, by default `NegativeSampling()`.
        dim: The length of a word vector.
        window: The most words on each side of a window's centre.
        subsample: Words with a higher frequency than this are thinned out. 0 keeps them all.
        engine: "fused" for the compiled kernels, "autograd", or "auto" for the first of these that applies.
        optimizer: "sgd", "adagrad" (row-wise), "adam", or a callable. The default suits the engine.
        lr: The peak learning rate. The default suits the model and the optimiser.
        merge_every: The corpus tokens that each replica of the fused CPU engine trains on between two merges.
        share_noise: Whether distant positions share their draws of noise in that engine, which is faster.
        similarity, analogies: The names or files of the sets to validate on, by default all the named ones.
        deterministic: Whether the fused engine must give the same result every time, with any number of threads.
        seed: The seed of the weights and the noise.
        fast: Whether kernels may replace the definitions that they compute.
        scheduler: A callable that makes the schedule, which is linear by default.
        subwords: Whether a word's vector is the mean of its own row and those of its character n-grams.
        min_n, max_n, buckets: The shortest and the longest n-gram, and the number of buckets they are hashed into.
    """

    kind = "word-vectors"
    lr_floor = 1e-4  # as in word2vec.c
    default_lr: ClassVar[Mapping[str, float]]
    embedding: WordEmbedding | SubwordEmbedding
    unigram_nll_V: Tensor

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
        fast: bool = True,
        scheduler: Factory | None = None,
        subwords: bool = False,
        min_n: int = 3,
        max_n: int = 6,
        buckets: int = 2_000_000,
        share_noise: bool = True,
    ) -> None:
        if optimizer is not None and not callable(optimizer):
            checks.choice("model.optimizer", optimizer, ("sgd", "adagrad", "row_adagrad", "adam"))
        super().__init__(seed, fast, optimizer, scheduler)
        self.approximation = NegativeSampling() if approximation is None else approximation
        checks.instance("The approximation", self.approximation, Approximation, "NegativeSampling()")
        self.approximation.default_to(noise_words=5, exclude="window")
        self.dim = checks.integer("model.dim", dim, high=100_000)
        self.window = checks.integer("model.window", window, high=10_000)
        self.subsample = checks.number("model.subsample", subsample, below=1)
        self.engine = checks.choice("model.engine", engine, ("auto", "fused", "autograd"))
        self.lr = None if lr is None else checks.number("model.lr", lr, positive=True)
        self.merge_every = checks.optional_integer("model.merge_every", merge_every)
        self.share_noise = checks.flag("model.share_noise", share_noise)
        self.deterministic = checks.flag("deterministic", deterministic)
        self.similarity, self.analogies = plain_names(similarity), plain_names(analogies)
        self.subwords = checks.flag("model.subwords", subwords)
        self.min_n = checks.integer("model.min_n", min_n, high=100)
        self.max_n = checks.integer("model.max_n", max_n, low=min_n, high=100)
        self.buckets = checks.integer("model.buckets", buckets, high=2**31 - 1)
        if not subwords and (min_n, max_n, buckets) != (3, 6, 2_000_000):
            raise FirthError("model.min_n, model.max_n and model.buckets need model.subwords=true.")
        self.plan: Plan | None = None
        self._running: Engine | None = None

    @abstractmethod
    def loss(self, windows: PaddedWindows) -> Tensor:
        """Return the training loss, summed over the predictions."""

    @abstractmethod
    def predictions(self, windows: Windows) -> int:
        """Return the number of terms in that sum."""

    @abstractmethod
    def questions(self, windows: PaddedWindows) -> tuple[Tensor, Tensor, Tensor]:
        """Return a vector for each window (BD), the words that it predicts (BT), and which of those count (BT)."""

    def input_words(self, windows: PaddedWindows) -> Tensor | None:
        """Return the words that each of those vectors is made from (BN), with repeats as padding."""
        return None

    def build(self, counts_V: np.ndarray, empty: bool) -> None:
        ids, counts_V = len(counts_V), counts_V[:-1]  # the last id stands for rare words, which are dropped
        self.sampler = WindowSampler(counts_V, ids, self.window, self.subsample)
        if self.subwords:
            ngrams = NGrams(self.min_n, self.max_n, self.buckets)
            self.embedding = SubwordEmbedding(ngrams, [] if empty else self.words, counts_V, self.dim)
        else:
            self.embedding = WordEmbedding.from_pretrained(torch.empty(len(counts_V), self.dim), freeze=False)
        start_RD = self.embedding.weight.detach()  # it starts uniform in ±1 / dim
        random.generator(self.seed, "embedding").random(dtype=np.float32, out=start_RD.numpy())
        start_RD.mul_(2).sub_(1).div_(self.dim)
        self.approximation.inherited |= empty
        self.approximation.build(counts_V, self.dim, self.seed)
        kept_V = np.maximum(counts_V, 1) * self.sampler.keep_V
        self.register_buffer("unigram_nll_V", torch.tensor(-np.log(kept_V / kept_V.sum())).float(), False)

    def prepare(self, data: Word2VecData, setup: Setup) -> None:  # type: ignore[override]
        self.approximation.use_corpus(data.corpus, self.seed)
        super().prepare(data, setup)
        if self.plan is None or not self._trainer or self._trainer.state.fn == "fit":
            self.plan = plan = make_plan(self, len(data.corpus.store.train), setup)
            self.engine, self.optimizer, self.lr = plan.engine.name, plan.optimizer, plan.lr
            self.warmup_steps = plan.warmup_steps
        data.fill_defaults(self.plan.batch_size)
        if not hasattr(self, "word_scores"):
            self.word_scores = WordScores(self.similarity, self.analogies, self.fast)

    def forward(self, ids: Tensor) -> Tensor:
        """Return normalised logits over the vocabulary for each of these words' vectors."""
        return self.approximation.log_probs(self.embedding(ids.flatten())).unflatten(0, ids.shape)

    def compute_loss(self, batch: SpanBatch) -> Step:
        return self._engine().step(batch)

    def evaluate(self, batch: SpanBatch) -> Sums:
        windows = self.sampler.cut(batch.stream, batch.spans, batch.key)
        padded = PaddedWindows.on(self.device, windows, self.window, 0)
        return likelihoods(
            self.approximation, self.unigram_nll_V, *self.questions(padded), self.input_words(padded)
        )

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        if self.trainer.testing:  # the word sets are not part of the test split
            return means
        self.word_scores.update(self.words, self.embedding.vectors(TOP_WORDS))
        return means | self.approximation.metrics() | self.word_scores.compute()

    def chance_loss(self) -> float:
        return self.approximation.chance_loss()

    def on_train_start(self) -> None:
        self._engine()  # an engine compiles its kernels here, and not during the first step

    def teardown(self, stage: str) -> None:
        if self._running:
            self._running.close()
            self._running = None

    def metadata(self) -> dict[str, Any]:
        return {"ngrams": [self.min_n, self.max_n, self.buckets]} if self.subwords else {}

    @property
    def words(self) -> list[str]:
        """The vocabulary, in the order of the rows."""
        assert isinstance(self.tokenizer, WordLevelTokenizer)
        return self.tokenizer.words

    @property
    def tables(self) -> tuple[Tensor, Tensor]:
        """The input vectors and the output vectors."""
        return self.embedding.weight, self.approximation.weight

    @property
    def sums_loss(self) -> bool:
        """Whether the loss of a batch is the sum over its predictions, and not their mean."""
        return self.plan is not None and self.plan.sums_loss

    def _engine(self) -> Engine:
        assert self.plan
        self._running = self._running or self.plan.engine(self)
        return self._running
