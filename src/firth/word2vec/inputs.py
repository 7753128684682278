"""A word's input vector: a row of a table, or with subwords the mean of several (Bojanowski et al. 2017).

    x_w = the mean of w's own row and the rows of its character n-grams

As in fastText, each of those rows gets the whole gradient of x_w, and not its share.

Shapes: V words, with N rows in all; a table of R rows of width D.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.corpus.tokenizers.ngrams import NGrams, NGramTable

_WORDS_AT_ONCE = 1 << 9


class WordEmbedding(nn.Embedding):
    """A table with one row for each word."""

    def word_rows(self) -> tuple[np.ndarray, np.ndarray] | None:
        return None

    def vectors(self, words: int | None = None) -> Tensor:
        """Return the vectors of the first so many words, without a gradient."""
        return self.weight.detach()[:words]


class SubwordEmbedding(nn.Module):
    """A table with a row for each word and for each bucket of n-grams that occurs, the most frequent first.

    Word w has the rows `row_N[start_V[w] : start_V[w + 1]]`, beginning with its own.
    """

    sparse = False
    row_N: Tensor
    start_V: Tensor
    bucket_R: Tensor

    def __init__(self, ngrams: NGrams, words: Sequence[str], counts_V: np.ndarray, dim: int) -> None:
        super().__init__()
        self.ngrams, self.num_embeddings = ngrams, len(counts_V)
        bucket_N, count_V = ngrams.of(words)
        own_V = -1 - np.arange(len(words))
        key_R, row_N = np.unique(np.insert(bucket_N, count_V.cumsum() - count_V, own_V), return_inverse=True)
        frequency_R = np.bincount(row_N, np.repeat(counts_V[: len(words)], count_V + 1))
        order_R = np.argsort(-frequency_R, kind="stable")
        self.register_buffer("row_N", torch.tensor(np.argsort(order_R)[row_N], dtype=torch.int32))
        self.register_buffer("start_V", torch.tensor(np.r_[0, (count_V + 1).cumsum()], dtype=torch.long))
        self.register_buffer("bucket_R", torch.tensor(key_R[order_R].clip(min=-1), dtype=torch.int32))
        self.weight = nn.Parameter(torch.empty(len(key_R), dim))

    def forward(self, word_X: Tensor) -> Tensor:
        word_U, place_X = word_X.unique(return_inverse=True)
        first_U = self.start_V[word_U]
        count_U = self.start_V[word_U + 1] - first_U
        offset_U = count_U.cumsum(0) - count_U
        at_N = (first_U - offset_U).repeat_interleave(count_U)
        row_N = self.row_N[at_N + torch.arange(len(at_N), device=at_N.device)].long()
        table_RD: Tensor = self.weight
        if not table_RD.is_contiguous():  # as under the fused engine; embedding_bag would copy all of it
            table_RD, row_N = table_RD[row_N], torch.arange(len(row_N), device=row_N.device)
        sum_UD = F.embedding_bag(row_N, table_RD, offset_U, mode="sum", sparse=self.sparse)
        return F.embedding(place_X, sum_UD.detach() / count_U[:, None] + (sum_UD - sum_UD.detach()))

    def word_rows(self) -> tuple[np.ndarray, np.ndarray]:
        return self.start_V.cpu().numpy(), self.row_N.cpu().numpy()

    @torch.no_grad()
    def vectors(self, words: int | None = None) -> Tensor:
        word_V = torch.arange(self.num_embeddings, device=self.weight.device)[:words]
        vectors_VD = self.weight.new_empty(len(word_V), self.weight.shape[1])
        for part in word_V.split(_WORDS_AT_ONCE):
            vectors_VD[part] = self(part)
        return vectors_VD

    def table(self) -> NGramTable:
        """Return the n-grams' vectors as arrays. On a CPU, they share memory with the weights."""
        return NGramTable(self.ngrams, self.bucket_R.cpu().numpy(), self.weight.detach().cpu().numpy())

    def start_from(
        self, ids: Sequence[int], words: Sequence[str], vectors_WD: np.ndarray, trained: NGramTable | None
    ) -> None:
        """Take any `trained` n-grams, and set these words' own rows so that they have the given vectors."""
        table = self.table()
        if trained and trained.ngrams == self.ngrams:
            row_R = np.where(table.bucket_R >= 0, trained.rows(table.bucket_R), -1)
            table.vectors_RD[row_R >= 0] = trained.vectors_RD[row_R[row_R >= 0]]
        start_V, row_N = self.word_rows()
        table.vectors_RD[row_N[start_V[list(ids)]]] = table.own_vectors(words, vectors_WD)

    def _load_from_state_dict(self, state: Any, prefix: str, *arguments: Any) -> None:
        """Take the shapes from the state, if this table was made without its words."""
        if not len(self.weight) and f"{prefix}weight" in state:
            self.weight.data = self.weight.new_empty(len(state[f"{prefix}weight"]), self.weight.shape[1])
            for name, buffer in list(self.named_buffers()):
                setattr(self, name, buffer.new_empty(state[prefix + name].shape))
        super()._load_from_state_dict(state, prefix, *arguments)
