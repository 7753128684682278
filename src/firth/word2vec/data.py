"""The DataModule of skip-gram and CBOW. A batch names spans of the token store, and copies nothing."""

import math

import numpy as np

from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus import Corpus
from firth.corpus.mixture import fill_slots
from firth.corpus.store import TokenStore
from firth.corpus.streams import Stream
from firth.corpus.token_files import NEEDS_ITS_TOKENIZER, TokenFiles
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.training.data import CorpusData
from firth.training.module import BaseModule
from firth.training.ranks import Ranks

ROWS = 64
_WITHOUT_A_MODEL = 4096  # tokens in a batch
_FEWEST_VAL_TOKENS, _MOST_VAL_TOKENS, _VAL_SCORES = 2000, 10_000, 140_000_000


class SpanBatch:
    """Rows of (start, stop) in a stream, and the key from which their windows are drawn."""

    def __init__(self, stream: Stream, spans: np.ndarray, key: int) -> None:
        self.stream = stream
        self.spans = spans
        self.key = key
        self.tokens = int((spans[:, 1] - spans[:, 0]).sum())

    def cut(self, parts: int, ranks: Ranks) -> list[np.ndarray]:
        """Divide the spans into parts with equal numbers of tokens, and return this rank's share of them."""
        share, ends = ranks.share(parts), np.cumsum(self.spans[:, 1] - self.spans[:, 0])
        edges = np.arange(share.start, share.stop + 1)[:, None] * self.tokens // parts
        stops = np.clip(self.spans[:, 1] - (ends - edges), self.spans[:, 0], self.spans[:, 1])
        rows = np.stack([stops[:-1], stops[1:]], 2)  # how far each row has got at each edge
        return [part[filled] if (filled := part[:, 0] < part[:, 1]).any() else part[:1] for part in rows]


def epoch_batch(stream: Stream, steps: int, step: int, seed: int) -> SpanBatch:
    """Return one of the `steps` batches that together cover the stream, in an order that is new each epoch."""
    epoch, index = divmod(step, steps)
    key = random.key(seed, "order", epoch)
    spans = [_span(stream, steps * ROWS, index * ROWS + row, key) for row in range(ROWS)]
    return SpanBatch(stream, np.array(spans, np.int64), random.key(seed, "windows", epoch))


def mixed_batch(store: TokenStore, steps: int, step: int, seed: int) -> SpanBatch:
    """Return a batch of a mixture, in which `steps` batches have about as many tokens as all the sources."""
    streams = [part.train for part in store.parts]
    rows = [max(1, round(steps * ROWS * len(stream) / len(store.train))) for stream in streams]
    # A source whose rows are shorter needs more of them for its share of the tokens.
    each = zip(store.shares.values(), rows, streams, strict=True)
    weights, spans = [share * count / len(stream) for share, count, stream in each], []
    for source, turn in zip(*fill_slots(step * ROWS + np.arange(ROWS), weights), strict=True):
        epoch, index = divmod(turn, rows[source])
        spans.append(_span(streams[source], rows[source], index, random.key(seed, "order", source, epoch)))
    return SpanBatch(store.train, np.array(spans, np.int64), random.key(seed, "windows", step))


def _span(stream: Stream, rows: int, index: int, key: int) -> tuple[int, int]:
    """Return one of the equal rows of a stream, in an order that spreads each batch evenly over it."""
    row, first = random.scattered(index, rows, key), int(stream.offsets[0])
    return first + row * len(stream) // rows, first + (row + 1) * len(stream) // rows


class Word2VecData(CorpusData):
    """The DataModule of skip-gram and CBOW.

    Args:
        corpus: The text and its tokenizer, whose tokens must be whole words.
        batch_size: The corpus tokens in a step, before subsampling. By default the model's engine chooses it.
        val_tokens: The held-out tokens in a validation: by default 10,000, falling to 2,000 for a large vocabulary.
        seed: The seed of the order of the batches, the subsampling and the sizes of the windows.
    """

    model_kind = "word-vectors"

    def __init__(
        self, corpus: Corpus, batch_size: int | None = None, val_tokens: int | None = None, seed: int = 0
    ) -> None:
        super().__init__(corpus, _MOST_VAL_TOKENS if val_tokens is None else val_tokens, seed)
        self._fixed_val_tokens = val_tokens is not None
        if any(isinstance(text.source, TokenFiles) for text in corpus.texts):
            raise FirthError(NEEDS_ITS_TOKENIZER)
        if not isinstance(corpus.tokenizer, WordLevelTokenizer):
            raise FirthError("word2vec needs whole words. Use tokenizer=word or tokenizer=whitespace.")
        self.batch_size = checks.optional_integer("loader.batch_size", batch_size, high=1 << 28)

    def check_suits(self, model: BaseModule, ranks: int) -> None:
        super().check_suits(model, ranks)
        if len(train := self.corpus.store.train) == len(train.offsets) - 1:
            raise FirthError(
                "Every document is a single word, so no window holds two. Give a sentence as one string or as "
                "one list of its words. For a file with a word on each line, set data.document=paragraph."
            )

    def fill_defaults(self, batch_size: int) -> None:
        """Take the batch size that suits the model's engine, and a validation size that suits the vocabulary."""
        self.batch_size = self.batch_size or batch_size
        if not self._fixed_val_tokens:  # each is scored against the whole vocabulary
            affordable = _VAL_SCORES // len(self.counts())
            self.val_tokens = min(max(affordable, _FEWEST_VAL_TOKENS), _MOST_VAL_TOKENS)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.corpus.store.train) / (self.batch_size or _WITHOUT_A_MODEL))

    def train_batch(self, step: int) -> SpanBatch:
        if (store := self.corpus.store).shares:
            return mixed_batch(store, self.steps_per_epoch, step, self.seed)
        return epoch_batch(store.train, self.steps_per_epoch, step, self.seed)

    def held_out_batches(self, stream: Stream) -> list[SpanBatch]:
        return held_out_spans(stream, self.val_tokens)


def held_out_spans(stream: Stream, tokens: int) -> list[SpanBatch]:
    """Return the first part of each of many equal rows, so that the sample is spread over the split."""
    size = min(tokens, len(stream))
    batches = max(1, math.ceil(size / 2048))  # even an empty one leads to the scores of the vectors
    edges = np.arange(batches * ROWS + 1)
    lengths = np.diff(edges * size // edges[-1])
    starts = (edges * size // edges[-1] + edges * (len(stream) - size) // edges[-1])[:-1]
    spans = stream.offsets[0] + np.stack([starts, starts + lengths], 1)
    return [SpanBatch(stream, part, random.key(0, "held out")) for part in np.split(spans, batches)]
