"""The interface of an output layer, which turns a vector into a distribution over tokens.

Shapes: B groups, each of N vectors of width D that all predict the same T tokens, out of a vocabulary of V.
Usually N or T is 1. Grouping lets a layer share work: one normaliser for many tokens, or one draw of noise
for many vectors.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.config.settings import Configurable
from firth.corpus import Corpus

SCORES_AT_ONCE = 1 << 22


class Approximation(Configurable, nn.Module, ABC):
    """The base class of the output layers. A subclass implements `loss` and `log_probs`.

    The constructor takes only settings. The model calls `build` once it knows the vocabulary.
    """

    scores_every_token: ClassVar[bool] = False  # whether `loss` costs the same for any number of targets
    sparse = False  # whether the gradient of the output vectors that were looked up is a sparse tensor
    inherited = False  # whether the state of a trained layer will replace what `build` makes
    weight: nn.Parameter
    bias: nn.Parameter | None

    def __init__(self) -> None:
        super().__init__()
        self.register_parameter("bias", None)

    def default_to(self, **settings: object) -> None:
        """Give these values to the settings that are None."""
        for name, value in self.settings().items():
            if value is None and name in settings:
                setattr(self, name, settings[name])

    def use_corpus(self, corpus: Corpus, seed: int) -> None:
        """Receive the training corpus before `build`. Most layers need only its counts."""

    def build(self, counts_V: np.ndarray, dim: int, seed: int = 0) -> None:
        """Create the parameters, given how often each token occurs in training."""
        self.vocabulary_size = len(counts_V)
        self.weight = nn.Parameter(torch.zeros(self.rows(), dim))

    def tie(self, embedding_VD: Tensor, log_share_V: Tensor) -> None:
        """Share the model's input vectors, and add a bias that starts by predicting each token's frequency."""
        assert isinstance(embedding_VD, nn.Parameter)
        self.weight, self.bias = embedding_VD, nn.Parameter(log_share_V.clone())

    def rows(self) -> int:
        """Return the number of output vectors."""
        return self.vocabulary_size

    @abstractmethod
    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        """Return the training loss of each prediction, with the shape BNT.

        `window_BW` lists other tokens that are correct for each group, which a layer should not draw as noise.
        A group's random draws depend only on its integer in `key_B`, or without it, on torch's generator.
        """

    @abstractmethod
    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        """Return the exact, normalised log-probability of every token, with the shape BV."""

    def total_loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
        counted_BNT: Tensor | None = None,
    ) -> Tensor:
        """Return the sum of `loss`, weighted by `counted_BNT` if that is given."""
        loss_BNT = self.loss(hidden_BND, target_BT, window_BW, key_B)
        return (loss_BNT if counted_BNT is None else loss_BNT * counted_BNT).sum()

    def log_prob(self, hidden_BD: Tensor, target_BT: Tensor) -> Tensor:
        """Return the exact log-probability of the given tokens, with the shape BT, in bounded memory."""
        result_BT = self.weight.new_empty(target_BT.shape)  # a list of results would fragment the memory
        for rows in self._chunks(len(hidden_BD)):
            result_BT[rows] = self.log_probs(hidden_BD[rows]).gather(1, target_BT[rows])
        return result_BT

    def log_prob_and_correct(self, hidden_BD: Tensor, target_B: Tensor) -> tuple[Tensor, Tensor]:
        """Return each target's exact log-probability, and whether it is the most probable token."""
        log_prob_B, best_B = self.weight.new_empty(target_B.shape), torch.empty_like(target_B)
        for rows in self._chunks(len(hidden_BD)):
            all_BV = self.log_probs(hidden_BD[rows])
            log_prob_B[rows], best_B[rows] = all_BV.gather(1, target_B[rows, None])[:, 0], all_BV.argmax(1)
        return log_prob_B, best_B == target_B

    def scores(self, hidden_BD: Tensor) -> Tensor:
        """Return u . h + b for every output vector u."""
        return F.linear(hidden_BD, self.weight, self.bias)

    def row_dots(self, hidden_BND: Tensor, row_BX: Tensor) -> Tensor:
        """Return u . h for the output vectors u in the given rows, with the shape BNX."""
        return hidden_BND @ F.embedding(row_BX, self.weight, sparse=self.sparse).mT

    def binary_loss(self, hidden_BND: Tensor, row_BTM: Tensor, sign_BTM: Tensor) -> Tensor:
        """Return the sum of -log sigmoid(sign * score) over M binary decisions. The sign 0 marks padding."""
        score_BNTM = self.row_dots(hidden_BND, row_BTM.flatten(1)).unflatten(2, row_BTM.shape[1:])
        if self.bias is not None:
            score_BNTM = score_BNTM + F.embedding(row_BTM, self.bias[:, None]).squeeze(3)[:, None]
        sign_BNTM = sign_BTM[:, None].to(self.weight.dtype).expand_as(score_BNTM).contiguous()  # for speed
        return -(F.logsigmoid(sign_BNTM * score_BNTM) * sign_BNTM.abs()).sum(3)

    def metrics(self) -> dict[str, float]:
        """Return facts about the layer, which are logged at each validation."""
        return {}

    def chance_loss(self) -> float:
        """Return the loss when every score is zero. A run whose loss is far higher has diverged."""
        return math.log(self.vocabulary_size)

    def _chunks(self, rows: int) -> Iterator[slice]:
        size = max(16, SCORES_AT_ONCE // self.vocabulary_size)
        return (slice(start, start + size) for start in range(0, rows, size))
