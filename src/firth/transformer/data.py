"""The DataModule of the Transformers.

The text is one circle of tokens, with an end-of-document token after each document. The rows of a batch start
evenly around it, and each step moves them on, so a row's memory always holds the text that came just before.

Shapes: B rows of T tokens.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus import Corpus
from firth.corpus.store import Stream
from firth.training.data import CorpusData
from firth.transformer.common_gaps import as_batch, common_rows
from firth.transformer.objectives.permutations import Span
from firth.transformer.text import Text
from firth.transformer.vocabulary import Vocabulary

# Held-out text comes in stretches that depend on no setting of the model, so that runs can be compared.
_STRETCH, _STRETCHES_AT_ONCE = 1024, 8
_COMMON_CHARACTERS = 2  # for each held-out token that is asked for

LONGEST_ROW = 1 << 20  # tokens


class HeldOut(NamedTuple):
    text: Text
    gap_BT: np.ndarray
    key: int
    common: "HeldOut | None" = None  # more text, with gaps that are the same for any lossless tokenizer
    gap_characters: int = 0  # in such gaps

    def by_gap_length(self, nll_BT: np.ndarray, name: str) -> dict[str, tuple[float, int]]:
        """Sums and counts: over all the gaps' tokens, over gaps of one token, and over the longer ones."""
        gap_BT, padded = self.gap_BT, np.pad(self.gap_BT, [(0, 0), (1, 1)])
        long_BT = gap_BT & (padded[:, :-2] | padded[:, 2:])
        kinds = {name: gap_BT, f"short_{name}": gap_BT & ~long_BT, f"long_{name}": long_BT}
        return {
            kind: (float(nll_BT[counted_BT].sum()), int(counted_BT.sum()))
            for kind, counted_BT in kinds.items()
        }

    def windows(self, length: int) -> Iterator[tuple[Text, np.ndarray]]:
        for start in range(0, self.gap_BT.shape[1], length):
            yield self.text[:, start : start + length], self.gap_BT[:, start : start + length]


class Circle:
    def __init__(self, stream: Stream, eod: int) -> None:
        self.stream, self.eod = stream, eod
        self.ends = stream.offsets[1:] + np.arange(len(stream.offsets) - 1)  # where the eod tokens are

    def __len__(self) -> int:
        return len(self.stream) + len(self.ends)

    def __getitem__(self, position: np.ndarray) -> np.ndarray:
        position = position % len(self)
        document = np.searchsorted(self.ends, position)
        ids = self.stream.ids.take(position - document, mode="clip").astype(np.int64)
        return np.where(position == self.ends[document], self.eod, ids)


class TransformerData(CorpusData):
    """The settings are explained in `conf/family/transformer.yaml`."""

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
    def circle(self) -> Circle:
        return Circle(self.corpus.store.train, self.vocabulary.eod)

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

    def check_length(self, mem_len: int) -> None:
        """On a shorter circle, a token would find itself in its own context."""
        if len(self.circle) < self.seq_len + mem_len:
            raise FirthError(
                f"The training text has {len(self.circle):,} tokens, and one row with its memory needs "
                f"{self.seq_len + mem_len:,}. Use more text, or lower loader.seq_len and model.mem_len."
            )

    def check_plain_rows(self, longest: int) -> None:
        """For a published model."""
        if self.pairs or self.bidirectional:
            raise FirthError(
                "A published model reads single texts, forwards. Leave loader.pairs and loader.bidirectional out."
            )
        if self.seq_len > longest:
            raise FirthError(f"This model reads at most {longest:,} tokens at once. Lower loader.seq_len.")

    def train_batch(self, step: int) -> Text:
        size, row_B1 = len(self.circle), np.arange(self.batch_size)[:, None]
        start_B1 = random.key(self.seed, "start") % size + row_B1 * size // self.batch_size
        direction_B1 = 1 - 2 * (row_B1 % 2) * self.bidirectional
        position_BT = start_B1 + direction_B1 * (step * self.reuse_len + np.arange(self.seq_len))
        if self.pairs:
            return self._pairs(position_BT, direction_B1, random.generator(self.seed, "pairs", step))
        return self._text(position_BT, direction_B1)

    def held_out_batches(self, stream: Stream) -> list[HeldOut]:
        return held_out_text(stream, self.vocabulary, self.val_tokens)

    def _text(self, position_BT: np.ndarray, direction_B1: np.ndarray) -> Text:
        text = _read(self.circle, self.vocabulary, position_BT, direction_B1)
        return text if self.bidirectional else replace(text, backwards_BT=None)

    def _pairs(
        self, position_BT: np.ndarray, direction_B1: np.ndarray, generator: np.random.Generator
    ) -> Text:
        """A, sep, B, sep, cls. A goes on past the reused part, and half of the time B is what follows it."""
        place_T, shape, last = np.arange(self.seq_len), direction_B1.shape, self.seq_len - 1
        sep_B1 = generator.integers(self.reuse_len + 1, last - 2, shape)
        jump_B1 = generator.integers(len(self.circle), size=shape) * generator.integers(2, size=shape)
        second_BT = place_T > sep_B1
        text = self._text(position_BT + second_BT * (jump_B1 - direction_B1), direction_B1)
        separator_BT = (place_T == sep_B1) | (place_T >= last - 1)
        ids_BT = np.where(separator_BT, self.vocabulary.sep, text.ids_BT)
        ids_BT[:, last] = self.vocabulary.cls
        return replace(
            text,
            ids_BT=ids_BT,
            previous_BT=np.concatenate([text.previous_BT[:, :1], ids_BT[:, :-1]], 1),
            starts_word_BT=text.starts_word_BT | (place_T == sep_B1 + 1),
            eligible_BT=~separator_BT,
            segment_BT=second_BT.astype(np.int64) + (place_T == last),
        )


def held_out_text(stream: Stream, vocabulary: Vocabulary, tokens: int) -> list[HeldOut]:
    circle = Circle(stream, vocabulary.eod)
    size = min(tokens, len(circle))
    if not size:
        return []
    rows = math.ceil(size / _STRETCH)
    row_B1, place_T = np.arange(rows)[:, None], np.arange(min(size, _STRETCH))
    start_B1 = row_B1 * _STRETCH + row_B1 * (len(circle) - size) // rows
    text = _read(circle, vocabulary, start_B1 + place_T, np.ones_like(row_B1))
    present_BT = row_B1 * _STRETCH + place_T < size
    ids_BT = np.where(present_BT, text.ids_BT, vocabulary.pad)
    text = replace(text, ids_BT=ids_BT, eligible_BT=present_BT, present_BT=present_BT, backwards_BT=None)
    gap_BT = Span(6).targets(text, random.generator(0, "gaps"))
    parts = [slice(first, first + _STRETCHES_AT_ONCE) for first in range(0, rows, _STRETCHES_AT_ONCE)]
    batches = [HeldOut(text[part], gap_BT[part], part.start) for part in parts]
    common = common_rows(stream, vocabulary, _COMMON_CHARACTERS * tokens) if vocabulary.lossless else []
    for at, batch in enumerate(batches[: len(common)]):
        own = common[at :: len(batches)]
        characters = sum(row.characters for row in own)
        batches[at] = batch._replace(
            common=HeldOut(*as_batch(own, vocabulary), at, gap_characters=characters)
        )
    return batches


def _read(circle: Circle, vocabulary: Vocabulary, position_BT: np.ndarray, direction_B1: np.ndarray) -> Text:
    ids_BT, previous_BT = circle[position_BT], circle[position_BT - direction_B1]
    backwards_BT = np.broadcast_to(direction_B1 < 0, ids_BT.shape)
    as_written = np.where(backwards_BT, [ids_BT, previous_BT], [previous_BT, ids_BT])
    all_BT = np.ones(ids_BT.shape, bool)
    return Text(ids_BT, previous_BT, vocabulary.starts_word(*as_written), all_BT, all_BT, None, backwards_BT)
