"""The DataModule of the Transformers.

The text is one circle of tokens, with an end-of-document token after each document. The rows of a batch start
evenly around it, and each step moves them on, so a row's memory always holds the text that came just before.

Shapes: B rows of T tokens.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus import Corpus
from firth.corpus.store import Stream
from firth.training.data import CorpusData
from firth.transformer.held_out import HeldOut, held_out_text
from firth.transformer.stream import CircularStream
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary

LONGEST_ROW = 1 << 20  # tokens


class TransformerData(CorpusData):
    """The DataModule of the Transformers.

    Args:
        corpus: The text and its tokenizer.
        batch_size: The number of rows in a step, on all ranks together.
        seq_len: The number of tokens in a row.
        reuse_len: The tokens by which a row advances at each step: by default all, or half of them with `pairs`.
        bidirectional: Whether every other row reads the text backwards.
        pairs: Whether each row is laid out as two segments: A, sep, B, sep, cls.
        val_tokens: The most held-out tokens that a validation reads.
        seed: The seed of the rows' starting points.
    """

    model_kind = "language-model"

    def __init__(
        self,
        corpus: Corpus,
        batch_size: int = 32,
        seq_len: int = 64,
        reuse_len: int | None = None,
        bidirectional: bool = False,
        pairs: bool = False,
        val_tokens: int = 32_768,
        seed: int = 0,
    ) -> None:
        super().__init__(corpus, val_tokens, seed)
        self.bidirectional = checks.flag("loader.bidirectional", bidirectional)
        self.pairs = checks.flag("loader.pairs", pairs)
        self.batch_size = checks.integer("loader.batch_size", batch_size, low=1 + bidirectional, high=1 << 20)
        self.seq_len = checks.integer("loader.seq_len", seq_len, low=10 if pairs else 1, high=LONGEST_ROW)
        if reuse_len is not None:  # a pair needs two tokens of text and three separators
            checks.integer("loader.reuse_len", reuse_len, high=seq_len - 5 * pairs)
        self.reuse_len = reuse_len or (seq_len // 2 if pairs else seq_len)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        _ = self.corpus.store  # fits the tokenizer
        return Vocabulary(self.corpus.tokenizer)

    @cached_property
    def circle(self) -> CircularStream:
        return CircularStream(self.corpus.store.train, self.vocabulary)

    @property
    def smallest_batch(self) -> float:
        return self.batch_size

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.circle) / (self.batch_size * self.reuse_len))

    def counts(self) -> np.ndarray:
        counts_V = np.pad(super().counts(), (0, self.vocabulary.size - self.corpus.tokenizer.size))
        counts_V[self.vocabulary.eod] += len(self.circle.ends)
        return counts_V

    def check_rows(self, mem_len: int, longest: int | None) -> None:
        """Refuse rows that overlap themselves, or that a model with `longest` absolute positions cannot read."""
        if len(self.circle) < self.seq_len + mem_len:
            raise FirthError(
                f"The training text has {len(self.circle):,} tokens, and one row with its memory needs "
                f"{self.seq_len + mem_len:,}. Use more text, or lower loader.seq_len and model.mem_len."
            )
        if longest and (self.pairs or self.bidirectional):
            raise FirthError(
                "This model reads single texts, forwards. Leave loader.pairs and loader.bidirectional out."
            )
        if longest and self.seq_len > longest:
            raise FirthError(f"This model reads at most {longest:,} tokens at once. Lower loader.seq_len.")

    def train_batch(self, step: int) -> Text:
        size, row_B1 = len(self.circle), np.arange(self.batch_size)[:, None]
        start_B1 = random.key(self.seed, "start") % size + row_B1 * size // self.batch_size
        direction_B1 = 1 - 2 * (row_B1 % 2) * self.bidirectional
        position_BT = start_B1 + direction_B1 * (step * self.reuse_len + np.arange(self.seq_len))
        if self.pairs:
            generator = random.generator(self.seed, "pairs", step)
            text = self.circle.pairs(position_BT, direction_B1, self.reuse_len, generator)
        else:
            text = self.circle.text(position_BT, direction_B1)
        return text if self.bidirectional else replace(text, backwards_BT=None)

    def held_out_batches(self, stream: Stream) -> list[HeldOut]:
        return held_out_text(stream, self.vocabulary, self.val_tokens)
