"""The encoders, which turn each text or pair of texts into one vector, or into one vector for each word.

Shapes: B rows of T tokens; W windows; N words in all; width D.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from firth.core.devices import send
from firth.corpus.tokenizers.base import Tokenizer
from firth.corpus.tokenizers.words import WordLevelTokenizer
from firth.finetune.bags import Bagger
from firth.finetune.layout import Layout, Row, batch_of, even_parts
from firth.inference.batching import batched, window_batches
from firth.interop.huggingface.sentence_pooling import sentence_pooling_of
from firth.interop.huggingface.tokenizer import PublishedTokenizer
from firth.transformer.backbones.base import Backbone, Tokens
from firth.transformer.vocabulary import Vocabulary

log = logging.getLogger(__name__)

Texts = Sequence[Sequence[str]]
_WORDS_AT_ONCE = 1 << 13
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


class Encoder(nn.Module, ABC):
    width: int
    word_width: int

    @abstractmethod
    def forward(self, rows: Texts, tokenizer: Tokenizer) -> Tensor: ...

    @abstractmethod
    def words(self, rows: Texts, tokenizer: Tokenizer) -> Iterator[Tensor]:
        """Yield a vector for each word of each sentence, in parts of the shape (N, D), to bound the memory."""

    def stages(self) -> list[list[nn.Parameter]]:
        """Return the parameters, grouped by layer from the input to the output."""
        return [list(self.parameters())]


class BagOfWords(Encoder):
    """A weighted sum of word vectors, as `bags.py` defines it.

    A pair gives [a, b, |a - b|, a b], as in InferSent (Conneau et al. 2017). In training, `dropout` leaves out that
    share of a text's rows. With `embedding.sparse`, the gradient holds only the rows that the batch used.
    """

    def __init__(self, shape: dict[str, Any], pairs: bool, dropout: float) -> None:
        super().__init__()
        buckets, phrases, dim = shape.get("rows", 0), shape.get("phrases", 0), shape["dim"]
        self.shape, self.dropout = shape, nn.Dropout(dropout)
        self.embedding = nn.Embedding(shape["words"] + buckets + phrases, dim)
        self.width, self.word_width = dim * (4 if pairs else 1), 3 * dim
        self.register_buffer("bucket_R", torch.zeros(buckets, dtype=torch.int32), persistent="rows" in shape)
        self.register_buffer(
            "phrase_P", torch.zeros(phrases, dtype=torch.long), persistent="phrases" in shape
        )
        self._bagger: Bagger | None = None

    def forward(self, rows: Texts, tokenizer: Tokenizer) -> Tensor:
        vector_BD = self.vectors(list(chain(*rows)), tokenizer)
        if len(vector_BD) == len(rows):
            return vector_BD
        a_BD, b_BD = vector_BD[::2], vector_BD[1::2]
        return torch.cat([a_BD, b_BD, (a_BD - b_BD).abs(), a_BD * b_BD], 1)

    def words(self, rows: Texts, tokenizer: Tokenizer) -> Iterator[Tensor]:
        """Yield each word's vector, concatenated with the vectors of the previous word and the next word."""
        texts = ["", *(word for row in rows for word in (*row, ""))]  # an empty text has a zero vector
        place_N = np.flatnonzero([False, *(at < len(row) for row in rows for at in range(len(row) + 1))])
        for own_N in np.array_split(place_N, 1 + len(place_N) // _WORDS_AT_ONCE):
            x_TD = self.vectors(texts[own_N[0] - 1 : own_N[-1] + 2], tokenizer)
            at_N = send(torch.from_numpy(own_N - own_N[0]), x_TD.device)
            yield torch.cat([x_TD[:-2], x_TD[1:-1], x_TD[2:]], 1).index_select(0, at_N)

    def vectors(self, texts: list[str], tokenizer: Tokenizer) -> Tensor:
        if self._bagger is None:
            assert isinstance(tokenizer, WordLevelTokenizer)
            keys = (self.get_buffer(name).cpu().numpy() for name in ("bucket_R", "phrase_P"))
            self._bagger = Bagger(tokenizer, self.shape, *keys)
        row_N, weight_N, size_B = self._bagger(texts)
        row_U, place_N = np.unique(row_N, return_inverse=True)
        arrays, device = (row_U, place_N, size_B.cumsum() - size_B, weight_N), self.embedding.weight.device
        rows, places, starts, weights = (send(torch.from_numpy(array), device) for array in arrays)
        used_UD = self.embedding(rows)
        weights = self.dropout(weights).to(used_UD.dtype)
        return F.embedding_bag(places, used_UD, starts, mode="sum", per_sample_weights=weights)


class ContentStream(Encoder):
    """An encoder that pools the last layer of a Transformer.

    The pooling "cls" reads one token, through a dense layer if `pooler` names its activation. The pooling
    "sentence" gives the vector of a sentence-transformers model, times sqrt(D) if that vector has unit length.
    `dropout` applies to the outputs. A text that exceeds `max_len` is read in windows, whose vectors are averaged.
    With `truncate`, only the start of the text is read.
    """

    def __init__(
        self,
        backbone: Backbone,
        ordered: bool,
        pooling: str | None,
        max_len: int,
        segmented: bool,
        pooler: str | None = None,
        dropout: float = 0.0,
        truncate: bool = False,
    ) -> None:
        super().__init__()
        self.truncate = truncate
        self.backbone, self.ordered, self.pooling, self.segmented = backbone, ordered, pooling, segmented
        self.max_len, self.dropout = min(max_len, backbone.traits.max_length or max_len), nn.Dropout(dropout)
        self.width = self.word_width = backbone.embedding.embedding_dim
        self.pooler = nn.Sequential()
        if pooler:
            self.pooler.extend([nn.Linear(self.width, self.width), _ACTIVATIONS[pooler]()])
        self._vocabulary: Vocabulary | None = None
        self._layout: Layout | None = None
        self._has_cut = False
        backbone.drop_readout()
        if pooling == "sentence":
            self.width = sentence_pooling_of(backbone).width
        elif backbone.traits.sentence:
            backbone.register_module("sentence_pooling", None)
        backbone.freeze_unused(queries=False, segments=self.segmented)

    def vocabulary(self, tokenizer: Tokenizer) -> Vocabulary:
        self._vocabulary = self._vocabulary or Vocabulary(tokenizer)
        return self._vocabulary

    def layout(self, tokenizer: Tokenizer) -> Layout:
        self._layout = self._layout or Layout.of(self.vocabulary(tokenizer), self.pooling == "cls")
        return self._layout

    def forward(self, rows: Texts, tokenizer: Tokenizer) -> Tensor:
        each = self.windows(rows, tokenizer)
        windows = list(chain(*each))
        if len(windows) == len(rows):
            return self.pooled(windows)
        # Activation checkpointing keeps long texts from taking more memory than short ones.
        groups = batched(windows, len(rows))
        vector_WD = torch.cat([checkpoint(self.pooled, group, use_reentrant=False) for group in groups])
        return torch.stack([own_WD.mean(0) for own_WD in vector_WD.split(list(map(len, each)))])

    def windows(self, rows: Texts, tokenizer: Tokenizer) -> list[list[Row]]:
        """Return the windows in which each text or pair is read."""
        if self.pooling == "sentence":
            rows = [[sentence_pooling_of(self.backbone).with_prompt(first), *rest] for first, *rest in rows]
        layout, encoded = self.layout(tokenizer), iter(self.vocabulary(tokenizer).encode(list(chain(*rows))))
        return [self._windows_of([next(encoded) for _ in row], layout) for row in rows]

    def pooled(self, rows: Sequence[Row]) -> Tensor:
        if self.pooling == "sentence":
            pooling = sentence_pooling_of(self.backbone)
            assert self._vocabulary is not None
            tokenizer = cast(PublishedTokenizer, self._vocabulary.tokenizer)
            vector_BD = pooling(*self.states(rows), pooling.prompt_length(tokenizer))
            return vector_BD * self.width**0.5 if pooling.normalises else vector_BD
        if self.pooling != "cls":
            hidden_BTD, present_BT = self.states(rows)
            return (hidden_BTD * present_BT[:, :, None]).sum(1) / present_BT.sum(1, keepdim=True)
        tokens, place_BT = self._batch(rows)
        place_B = self._send(place_BT[:, self.backbone.traits.summary_token])
        if self.backbone.traits.packs_rows:
            vector_BD = self.backbone(tokens)[0].flatten(0, 1)[place_B]
        else:  # its last layer computes only what is read
            vector_BD = self.backbone(tokens, place_B[:, None] % place_BT.shape[1])[0][:, 0]
        return self.dropout(self.pooler(vector_BD))

    def states(self, rows: Sequence[Row]) -> tuple[Tensor, Tensor]:
        """Return every token's vector (B, T, D), and a mask (B, T) that is false at padding."""
        tokens, place_BT = self._batch(rows)
        hidden_BTD = self.backbone(tokens)[0].flatten(0, 1).index_select(0, self._send(place_BT.ravel()))
        present_BT = np.arange(place_BT.shape[1]) < np.array([[len(row.ids)] for row in rows])
        return self.dropout(hidden_BTD.unflatten(0, place_BT.shape)), self._send(present_BT)

    def words(self, rows: Texts, tokenizer: Tokenizer) -> Iterator[Tensor]:
        """Yield the vector of each word's first token. A sentence that is too long is read in parts."""
        layout, vocabulary = self.layout(tokenizer), self.vocabulary(tokenizer)
        room, nothing = self.max_len - layout.specials(1), [vocabulary.unknown or vocabulary.eod]
        encoded = iter(tokenizer.encode([f" {word}" for word in chain(*rows)]))
        parts: list[list[int]] = []
        places = []
        for sentence in rows:
            parts.append([])
            for _ in sentence:
                ids = next(encoded)[:room] or nothing
                if len(parts[-1]) + len(ids) > room:
                    parts.append([])
                places.append((len(parts) - 1, len(parts[-1])))
                parts[-1] += ids
        laid_out = [layout.row(ids) for ids in parts]
        part_N, place_N = np.array(places).T
        place_N, first = place_N + laid_out[0].starts[0], 0
        lengths = [len(row.ids) for row in laid_out]
        # Without a gradient, each group's activations are freed before the next, however long the text is.
        for group in [laid_out] if torch.is_grad_enabled() else window_batches(laid_out, lengths):
            own_N = (first <= part_N) & (part_N < first + len(group))
            yield self.states(group)[0][self._send(part_N[own_N] - first), self._send(place_N[own_N])]
            first += len(group)

    def stages(self) -> list[list[nn.Parameter]]:
        return self.backbone.stages()

    def _batch(self, rows: Sequence[Row]) -> tuple[Tokens, np.ndarray]:
        columns, place_BT = batch_of(rows, self.ordered, pack=self.backbone.traits.packs_rows)
        columns = columns if self.segmented else columns._replace(segment_BT=None)
        return Tokens(*(None if array is None else self._send(array) for array in columns)), place_BT  # type: ignore[arg-type]

    def _send(self, array: np.ndarray) -> Tensor:
        return send(torch.from_numpy(np.ascontiguousarray(array)), self.backbone.embedding.weight.device)

    def _windows_of(self, texts: list[list[int]], layout: Layout) -> list[Row]:
        room = self.max_len - layout.specials(len(texts))
        if sum(map(len, texts)) <= room:
            return [layout.row(*texts)]
        # In a pair, the longer text is shortened first.
        first = min(len(texts[0]), max(room - sum(map(len, texts[1:])), room // 2))
        sizes = [first, room - first][: len(texts)]
        if self.truncate:
            if not self._has_cut:
                log.warning(
                    "Warning: with model.truncate, texts are cut to model.max_len=%d tokens.", self.max_len
                )
            self._has_cut = True
            return [layout.row(*(text[:size] for text, size in zip(texts, sizes, strict=True)))]
        parts = list(map(even_parts, texts, sizes))
        count = max(map(len, parts))  # the text with fewer parts repeats them
        return [layout.row(*(own[n * len(own) // count] for own in parts)) for n in range(count)]
