"""The DataModule of the Transformers.

The text is one circle of tokens, with an end-of-document token after each document. The rows of a batch start
evenly around it, and each step moves them on, so a row's memory holds the text that came just before. Each epoch
has the documents in a new order.

Shapes: B rows of T tokens.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus import Corpus
from firth.corpus.streams import Documents, length_with_ends
from firth.training.data import CorpusData
from firth.transformer.held_out import HeldOut, held_out_text
from firth.transformer.mixing import STEPS_IN_A_SLOT, mixed_rows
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
        seed: The seed of the rows' starting points, and of the order of the documents.
        shuffle: Whether to shuffle the documents in each epoch.
        document_mask: Whether attention stays within a document.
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
        shuffle: bool = True,
        document_mask: bool = False,
    ) -> None:
        super().__init__(corpus, val_tokens, seed)
        self.bidirectional = checks.flag("loader.bidirectional", bidirectional)
        self.pairs = checks.flag("loader.pairs", pairs)
        self.batch_size = checks.integer("loader.batch_size", batch_size, low=1 + bidirectional, high=1 << 20)
        self.seq_len = checks.integer("loader.seq_len", seq_len, low=10 if pairs else 1, high=LONGEST_ROW)
        if reuse_len is not None:  # a pair needs two tokens of text and three separators
            checks.integer("loader.reuse_len", reuse_len, high=seq_len - 5 * pairs)
        self.reuse_len = reuse_len or (seq_len // 2 if pairs else seq_len)
        self.shuffle = checks.flag("loader.shuffle", shuffle)
        self.document_mask = checks.flag("loader.document_mask", document_mask)
        if document_mask and pairs:
            raise FirthError(
                "A pair joins two documents on purpose. Leave out loader.pairs or loader.document_mask."
            )
        self._circles: dict[int | None, tuple[int | None, CircularStream]] = {}  # each source's latest

    @cached_property
    def vocabulary(self) -> Vocabulary:
        _ = self.corpus.store  # fits the tokenizer
        return Vocabulary(self.corpus.tokenizer)

    @cached_property
    def tokens(self) -> int:
        """The number of training tokens, with the end of each document."""
        return length_with_ends(self.corpus.store.train)

    @property
    def smallest_batch(self) -> float:
        return self.batch_size

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.tokens / (self.batch_size * self.reuse_len))

    def counts(self) -> np.ndarray:
        counts_V = np.pad(super().counts(), (0, self.vocabulary.size - self.corpus.tokenizer.size))
        counts_V[self.vocabulary.eod] += self.corpus.store.ends
        return counts_V

    def check_rows(self, mem_len: int, longest: int | None) -> None:
        """Refuse rows that overlap themselves, or that a model with `longest` absolute positions cannot read."""
        if self.tokens < self.seq_len + mem_len:
            raise FirthError(
                f"The training text has {self.tokens:,} tokens, and one row with its memory needs "
                f"{self.seq_len + mem_len:,}. Use more text, or lower loader.seq_len and model.mem_len."
            )
        if longest and (self.pairs or self.bidirectional):
            raise FirthError(
                "This model reads single texts, forwards. Leave loader.pairs and loader.bidirectional out."
            )
        if self.document_mask and self.vocabulary.frame:
            raise FirthError("This model's [CLS] token reads a whole row. Leave loader.document_mask out.")
        if longest and self.seq_len > longest:
            raise FirthError(f"This model reads at most {longest:,} tokens at once. Lower loader.seq_len.")

    @property
    def steps_in_a_run(self) -> int | float:
        """The number of steps for which each row reads on, before it moves to other text."""
        if self.corpus.store.shares:
            return STEPS_IN_A_SLOT
        return self.steps_per_epoch if self.shuffle else math.inf

    def train_batch(self, step: int) -> Text:
        run, steps = map(int, divmod(step, self.steps_in_a_run))
        if self.corpus.store.shares:
            groups: Iterable[Any] = mixed_rows(self, run)
        else:
            first, row_B = random.key(self.seed, "start", *([run] if run else [])), np.arange(self.batch_size)
            groups = [(None, run, row_B, first % self.tokens + row_B * self.tokens // self.batch_size)]
        generator, texts, rows = random.generator(self.seed, "pairs", step), [], []
        for source, epoch, row_B, start_B in groups:
            circle, direction_B1 = (
                self._circle(source, epoch),
                1 - 2 * (row_B[:, None] % 2) * self.bidirectional,
            )
            position_BT = start_B[:, None] + direction_B1 * (steps * self.reuse_len + np.arange(self.seq_len))
            if self.pairs:
                texts.append(circle.pairs(position_BT, direction_B1, self.reuse_len, generator))
            else:
                texts.append(circle.text(position_BT, direction_B1))
            rows.append(row_B)
        text = self._masked(Text.joined(texts)[np.argsort(np.concatenate(rows))])
        return text if self.bidirectional else replace(text, backwards_BT=None)

    def held_out_batches(self, stream: Documents) -> list[HeldOut]:
        batches = held_out_text(stream, self.vocabulary, self.val_tokens)
        return [batch._replace(text=self._masked(batch.text)) for batch in batches]

    def _circle(self, source: int | None, epoch: int) -> CircularStream:
        store, key = (
            self.corpus.store,
            random.key(self.seed, "order", str(source), epoch) if self.shuffle else None,
        )
        if source not in self._circles or self._circles[source][0] != key:
            stream = (store if source is None else store.parts[source]).train
            self._circles[source] = key, CircularStream(stream, self.vocabulary, key)
        return self._circles[source][1]

    def _masked(self, text: Text) -> Text:
        starts_BT = text.previous_BT == self.vocabulary.eod
        return replace(text, starts_document_BT=starts_BT) if self.document_mask else text
