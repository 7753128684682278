"""From texts, or pairs of texts, to one vector each.

Shapes: B rows of T tokens; width D.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firth.corpus.ngrams import NGrams, NGramTable
from firth.corpus.tokenizer import Tokenizer
from firth.transformer.backbones.base import PADDING, Backbone, Tokens
from firth.transformer.vocabulary import Vocabulary

log = logging.getLogger(__name__)

Texts = Sequence[Sequence[str]]


class Encoder(nn.Module, ABC):
    width: int

    @abstractmethod
    def forward(self, rows: Texts, tokenizer: Tokenizer) -> Tensor: ...

    @abstractmethod
    def stages(self) -> list[list[Any]]:
        """Its parameters, from the input to the output."""


class MeanOfWords(Encoder):
    """For a pair with the means a and b: a, b, |a - b| and a b, as in InferSent (Conneau et al. 2017)."""

    def __init__(self, words: int, dim: int, pairs: bool) -> None:
        super().__init__()
        self.embedding = nn.EmbeddingBag(words, dim)
        self.width = dim * (4 if pairs else 1)

    def forward(self, rows: Texts, tokenizer: Tokenizer) -> Tensor:
        mean_BD = self.means(list(chain(*rows)), tokenizer)
        if len(mean_BD) == len(rows):
            return mean_BD
        a_BD, b_BD = mean_BD[::2], mean_BD[1::2]
        return torch.cat([a_BD, b_BD, (a_BD - b_BD).abs(), a_BD * b_BD], 1)

    def means(self, texts: list[str], tokenizer: Any) -> Tensor:
        known = [[i for i in ids if i < self.embedding.num_embeddings] for ids in tokenizer.encode(texts)]
        return self.embedding(*self._bags(known))

    def stages(self) -> list[list[Any]]:
        return [list(self.parameters())]

    def _bags(self, bags: list[list[int]]) -> list[Tensor]:
        flat, starts = list(chain(*bags)), [0, *accumulate(map(len, bags[:-1]))]
        return [
            torch.tensor(part, dtype=torch.long, device=self.embedding.weight.device)
            for part in (flat, starts)
        ]


class MeanOfSubwords(MeanOfWords):
    """A word outside the vocabulary counts as the mean of its n-grams, whose rows follow those of the words."""

    bucket_R: Tensor

    def __init__(self, words: int, dim: int, pairs: bool, ngrams: NGrams, rows: int) -> None:
        super().__init__(words + rows, dim, pairs)
        self.embedding.mode, self.words, self.ngrams = "sum", words, ngrams
        self.register_buffer("bucket_R", torch.zeros(rows, dtype=torch.int32))

    @cached_property
    def _table(self) -> NGramTable:
        return NGramTable(self.ngrams, self.bucket_R.cpu().numpy(), np.empty((0, 0)))

    def means(self, texts: list[str], tokenizer: Any) -> Tensor:
        each = [tokenizer.tokens(text) for text in texts]
        distinct = list(dict.fromkeys(chain(*each)))
        parts = {word: ([i], 1) for word, i in zip(distinct, tokenizer.ids_of(distinct), strict=True)}
        unseen = [word for word in distinct if parts[word][0][0] >= self.words]
        bucket_N, count_W = self.ngrams.of(unseen)
        rows = np.split(self._table.rows(bucket_N), count_W.cumsum())
        for word, row_N in zip(unseen, rows, strict=False):
            parts[word] = (self.words + row_N[row_N >= 0]).tolist(), len(row_N)
        known = [[parts[word] for word in words if parts[word][0]] for words in each]
        shares = [1 / (count * len(words)) for words in known for ids, count in words for _ in ids]
        bags = self._bags([[i for ids, _ in words for i in ids] for words in known])
        return self.embedding(*bags, per_sample_weights=self.embedding.weight.new_tensor(shares))


class ContentStream(Encoder):
    """Reads eod A, or eod A sep B in two segments. With the pooling "cls", sep and cls follow, as in the paper."""

    def __init__(self, backbone: Backbone, ordered: bool, pooling: str, max_len: int, pairs: bool) -> None:
        super().__init__()
        self.backbone, self.ordered, self.pooling, self.max_len = backbone, ordered, pooling, max_len
        self.width, self.segmented = backbone.embedding.embedding_dim, pairs or pooling == "cls"
        self._vocabulary: Vocabulary | None = None
        self._has_cut = False
        backbone.freeze_unused(queries=False, segments=self.segmented)

    def forward(self, rows: Texts, tokenizer: Tokenizer) -> Tensor:
        vocabulary = self._vocabulary = self._vocabulary or Vocabulary(tokenizer)
        encoded = iter(vocabulary.encode(list(chain(*rows))))
        laid_out = [self._lay_out([next(encoded) for _ in row], vocabulary) for row in rows]
        length_B = np.array([len(ids) for ids, _ in laid_out])
        present_BT = np.arange(length_B.max()) < length_B[:, None]
        arrays = np.zeros((3, *present_BT.shape), np.int64)
        arrays[0][present_BT], arrays[2][present_BT] = (
            list(chain(*part)) for part in zip(*laid_out, strict=True)
        )
        arrays[1] = np.where(present_BT, np.arange(length_B.max()) * self.ordered, PADDING)
        ids_BT, order_BT, segment_BT = torch.from_numpy(arrays).to(self.backbone.embedding.weight.device)
        tokens = Tokens(ids_BT, order_BT, segment_BT if self.segmented else None)
        count_B1 = (order_BT < PADDING).sum(1, keepdim=True)
        if self.pooling == "cls":
            return self.backbone(tokens, count_B1 - 1)[0][:, 0]
        return (self.backbone(tokens)[0] * (order_BT < PADDING)[:, :, None]).sum(1) / count_B1

    def stages(self) -> list[list[Any]]:
        return self.backbone.stages()

    def _lay_out(self, texts: list[list[int]], vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
        first, second = texts[0], texts[1] if len(texts) > 1 else []
        room = self.max_len - len(texts) - 2 * (self.pooling == "cls")
        if len(first) + len(second) > room:
            if not self._has_cut:
                log.warning(
                    "Warning: texts are cut to model.max_len=%d tokens, and some are longer.", self.max_len
                )
            self._has_cut = True
            first = first[: max(room - len(second), room // 2)]  # the longer one gives way
            second = second[: room - len(first)]
        ids = [vocabulary.eod, *first, *[vocabulary.sep] * (len(texts) > 1)]
        segments = [0] * len(ids) + [1] * len(second)
        if self.pooling == "cls":
            return [*ids, *second, vocabulary.sep, vocabulary.cls], [*segments, len(texts) - 1, 2]
        return ids + second, segments
