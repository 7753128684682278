"""Hierarchical softmax (Morin and Bengio 2005). Tokens are the leaves of a binary tree:

    P(w | h) = product over the nodes p above w of sigmoid(+-u_p . h), with + where the path turns left

The two turns at a node have probabilities that sum to 1, and so do the leaves. The loss is -log P itself.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.approximation import trees
from firth.approximation.base import Approximation
from firth.core import checks, random
from firth.core.errors import FirthError
from firth.corpus import Corpus


class HierarchicalSoftmax(Approximation):
    """An output layer that walks down a binary tree to the target.

    Args:
        tree: "learned" puts similar tokens in one subtree, "huffman" has the shortest mean path, and "balanced"
            places the tokens at random. The default is "learned" in a model, or if there are `vectors`, and
            "huffman" for a layer that is built alone.
        vectors: What a learned tree clusters: an array with a row for each token, or a function that returns one.
            In a model, the default is the result of a short CBOW run on its corpus.
    """

    tree_children: Tensor
    path_VL: Tensor

    def __init__(
        self, tree: str | None = None, vectors: np.ndarray | Callable[[], np.ndarray] | None = None
    ) -> None:
        super().__init__()
        self.tree = tree and checks.choice("approximation.tree", tree, ("huffman", "balanced", "learned"))
        if tree not in (None, "learned") and vectors is not None:
            raise FirthError(f"approximation.vectors applies to approximation.tree=learned, not to {tree}.")
        self._vectors = vectors
        self.register_load_state_dict_post_hook(HierarchicalSoftmax._trace_paths)

    def settings(self) -> dict[str, Any]:
        return {"tree": self.tree}

    def use_corpus(self, corpus: Corpus, seed: int) -> None:
        if self._vectors is None:
            self._vectors = partial(_pilot_vectors, corpus, seed)

    def build(self, counts_V: np.ndarray, dim: int, seed: int = 0) -> None:
        super().build(counts_V, dim, seed)
        self.tree = self.tree or ("huffman" if self._vectors is None else "learned")
        self._counts_V = np.maximum(counts_V, 1)
        children = self._grow("balanced" if self.inherited else self.tree, random.generator(seed, "tree"))
        self.register_buffer("tree_children", torch.from_numpy(children))
        self._trace_paths()

    def tie(self, embedding_VD: Tensor, log_share_V: Tensor) -> None:
        """Add only the bias. The inner nodes are not tokens, so they keep their own vectors."""
        share_E = torch.zeros(2 * self.rows() + 1)  # of each edge, after one for the padding
        share_VL = log_share_V.exp()[:, None].expand_as(self.path_VL)
        share_E.index_add_(0, self.path_VL.flatten() + 1, share_VL.flatten())
        left_P, right_P = share_E[1:].view(-1, 2).T
        self.bias = nn.Parameter((left_P / right_P).log())

    def rows(self) -> int:
        return self.vocabulary_size - 1

    def loss(
        self,
        hidden_BND: Tensor,
        target_BT: Tensor,
        window_BW: Tensor | None = None,
        key_B: Tensor | None = None,
    ) -> Tensor:
        edge_BTL = self.path_VL[target_BT]
        sign_BTL = (1 - 2 * (edge_BTL & 1)) * (edge_BTL >= 0)
        return self.binary_loss(hidden_BND, edge_BTL.clamp(min=0) >> 1, sign_BTL)

    def log_prob(self, hidden_BD: Tensor, target_BT: Tensor) -> Tensor:
        return -self.loss(hidden_BD[:, None], target_BT)[:, 0]

    def log_probs(self, hidden_BD: Tensor) -> Tensor:
        if not len(hidden_BD):  # embedding_bag refuses an empty table
            return self.weight.new_empty(0, self.vocabulary_size)
        # P inner nodes and E edges, after one edge of log-probability 0 that stands for the padding.
        score_PB = self.scores(hidden_BD).T.to(self.weight.dtype)
        turn_EB = F.logsigmoid(torch.stack([score_PB, -score_PB], 1)).flatten(0, 1)
        return F.embedding_bag(self.path_VL + 1, F.pad(turn_EB, (0, 0, 1, 0)), mode="sum").T

    def chance_loss(self) -> float:
        # The plain mean too, since a model may predict rare tokens more often than they occur.
        return max(self._path_length(self._counts_V), self._path_length(None)) * math.log(2)

    def metrics(self) -> dict[str, float]:
        return {"path_length": self._path_length(self._counts_V)}

    def _path_length(self, weight_V: np.ndarray | None) -> float:
        return float(np.average((self.path_VL >= 0).sum(1).cpu().numpy(), weights=weight_V))

    def _grow(self, tree: str, generator: np.random.Generator) -> np.ndarray:
        if tree == "huffman":
            return trees.huffman(self._counts_V)
        if tree == "balanced":
            return trees.balanced(self.vocabulary_size, generator)
        vectors = self._vectors() if callable(self._vectors) else self._vectors
        # A Transformer's special tokens come last and have no vectors. Only one of them is ever a target.
        if vectors is None or (self._counts_V[len(vectors) :] > 1).sum() > 1:
            raise FirthError(
                f"A learned tree needs one vector for each of the {self.vocabulary_size:,} tokens. "
                "Pass vectors=firth.word2vec.pilot_vectors(corpus)."
            )
        vectors = np.pad(vectors, [(0, max(self.vocabulary_size - len(vectors), 0)), (0, 0)])
        return trees.learned(self._counts_V, vectors[: self.vocabulary_size], generator)

    def _trace_paths(self, *_: object) -> None:
        path_VL = torch.from_numpy(trees.paths(self.tree_children.cpu().numpy()))
        self.register_buffer("path_VL", path_VL.to(self.tree_children.device), persistent=False)


def _pilot_vectors(corpus: Corpus, seed: int) -> np.ndarray:
    from firth.fast.word2vec.pilot import pilot_vectors

    return pilot_vectors(corpus, seed)
