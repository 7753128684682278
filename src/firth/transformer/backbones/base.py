"""What an objective, a predictor and a task head ask of a backbone.

Each token has a place in the factorisation order, and that one number expresses every attention mask:

    content stream   h_i knows the token x_i      and attends to h_j where order_j <= order_i
    query stream     g_i knows only its position  and attends to h_j where order_j <  order_i

Seeing is transitive under this rule, so no token can pass a target's identity back to it, at any depth.

Shapes: B rows of T tokens, of which P are read; M tokens of memory; K cached tokens; L layers of width D.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from firth.core.settings import Configurable

PADDING = 1 << 30  # so late in the order that no real token sees it
NEVER = PADDING + 1


class Tokens(NamedTuple):
    ids_BT: Tensor
    order_BT: Tensor
    segment_BT: Tensor | None = None
    backwards_B: Tensor | None = None  # rows whose text is reversed
    position_BT: Tensor | None = None  # in the text; by default 0, 1, 2, ...
    until_BT: Tensor | None = None  # the place in the order from which a token is out of sight again

    def seen_from(self, order_BQ: Tensor, own_place: bool) -> Tensor:
        """Which tokens are in sight from each of these places in the order, as BQT."""
        seen_BQT = self.order_BT[:, None] < (order_BQ + own_place)[:, :, None]
        return (
            seen_BQT if self.until_BT is None else seen_BQT & (order_BQ[:, :, None] < self.until_BT[:, None])
        )

    def columns(self, part: slice) -> "Tokens":
        return Tokens(*(x if x is None or x.ndim == 1 else x[:, part] for x in self))  # type: ignore[arg-type]


class Queries(NamedTuple):
    position_BP: Tensor
    order_BP: Tensor

    @classmethod
    def at(cls, tokens: Tokens, column_BP: Tensor) -> "Queries":
        """For some of the tokens themselves."""
        position_BP = column_BP if tokens.position_BT is None else tokens.position_BT.gather(1, column_BP)
        return cls(position_BP, tokens.order_BT.gather(1, column_BP))


class Memory(NamedTuple):
    """Each layer's inputs from the text before. All tokens see it."""

    states_LBMD: Tensor
    present_BM: Tensor


class Shape(NamedTuple):
    vocabulary_size: int
    dim: int
    layers: int
    heads: int
    inner_dim: int
    dropout: float = 0.0


class Backbone(Configurable, nn.Module, ABC):
    """Constructed from its settings. The model calls `build` once it knows the vocabulary."""

    embedding: nn.Embedding
    """The input vectors, which an output layer may share."""

    tied = False
    """Whether an output layer does."""

    published = False
    """Whether it comes trained, with absolute positions. It then sets the following too."""
    max_length = 1 << 62  # of a row, with its special tokens
    causal = False  # whether it only reads from left to right
    output_bias = True  # whether its softmax and its classifier may have a bias
    summary = -1  # the token of a row that a classifier reads
    pooler: str | None = None  # the activation of a dense layer between the two
    pretrained_pooler: Any  # that dense layer, if the model came with it
    sentence: dict[str, Any] | None = None  # the settings of a sentence-transformers model's own pooling
    sentence_pooling: Any

    @abstractmethod
    def build(self, shape: Shape, seed: int = 0, init: str = "local") -> None:
        """Make the parameters. `init` is the model's setting of that name."""

    @abstractmethod
    def forward(
        self,
        tokens: Tokens,
        read_BP: Tensor | None = None,
        queries: Queries | None = None,
        memory: Memory | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """The query stream at the `queries`, or else the content stream in the columns `read_BP` or in all.

        Also each layer's input in the content stream, for `remember`. Without those, there is no memory.
        """

    def readout(self, hidden_ND: Tensor) -> Tensor:
        """From the last layer's vectors to those that the output layer takes."""
        return hidden_ND

    def drop_readout(self) -> None:
        """A task's head takes the place of the output layer."""

    def check_suits(self, causal: bool, mem_len: int) -> None:
        """Refuse an objective or a memory that it cannot have."""

    def decoder(self, behind: int, ahead: int) -> Callable[[int], "Cache"]:
        """Makes caches of so many rows, in which attention reaches this far to the left and to the right.

        They are valid while the weights do not change.
        """
        return partial(Cache, self, behind, ahead)

    def stages(self) -> list[list[nn.Parameter]]:
        """Its parameters from the input to the output, for layer-wise learning rates."""
        return [list(self.parameters())]

    def freeze_unused(self, queries: bool, segments: bool) -> None:
        """Told which features training will use. DDP refuses a parameter that gets no gradient."""

    def prepare_to_train(self, activation_checkpointing: bool = False, compile: bool = False) -> None:
        """Take the model's settings of those names, as far as they apply."""
        set_compiled(self, compile)


class Cache:
    """The tokens that decoding has fed so far, in any order of their positions.

    This one suits any backbone: it keeps only the tokens, and feeds them all again at each step.
    """

    def __init__(self, backbone: Backbone, behind: int, ahead: int, rows: int) -> None:
        self.backbone, self.behind, self.ahead = backbone, behind, ahead
        nothing_B0 = torch.empty(rows, 0, dtype=torch.long, device=backbone.embedding.weight.device)
        self.ids_BK = self.position_BK = self.order_BK = nothing_B0

    def extend(self, tokens: Tokens, queries: Queries | None = None, read: bool = True) -> Tensor:
        """Add tokens, which come later in the order than all those in the cache.

        Returns the query stream at any `queries`, or else the content stream at the new tokens, if it is `read`.
        """
        assert tokens.position_BT is not None
        old, real = self.ids_BK.shape[1], self.order_BK[self.order_BK < PADDING]
        first = int(real.max()) + 1 if len(real) else 0
        self.ids_BK = torch.cat([self.ids_BK, tokens.ids_BT], 1)
        self.position_BK = torch.cat([self.position_BK, tokens.position_BT], 1)
        self.order_BK = torch.cat([self.order_BK, (tokens.order_BT + first).clamp(max=PADDING)], 1)
        known = Tokens(self.ids_BK, self.order_BK, position_BT=self.position_BK)
        if queries is not None:
            later_BP = (queries.order_BP + first).clamp(max=PADDING)
            return self.backbone(known, queries=Queries(queries.position_BP, later_BP))[0]
        return self.backbone(known)[0][:, old:] if read else torch.empty(0)

    def select(self, row_B: Tensor) -> None:
        """Go on with these rows, each as often as it is named."""
        self._index(0, row_B)

    def forget(self, first_B1: Tensor | int, last_B1: Tensor | int) -> None:
        """Drop what is out of reach from all the positions between these."""
        near_BK = (self.position_BK >= first_B1 - self.behind) & (self.position_BK <= last_B1 + self.ahead)
        self._index(1, (near_BK & (self.order_BK < PADDING)).any(0).nonzero()[:, 0])

    def _index(self, dim: int, index: Tensor) -> None:
        """Keep some rows (dim 0) or some tokens (dim 1)."""
        self.ids_BK, self.position_BK, self.order_BK = (
            x.index_select(dim, index) for x in (self.ids_BK, self.position_BK, self.order_BK)
        )


def set_compiled(module: nn.Module, compiled: bool) -> None:
    module._compiled_call_impl = None
    if compiled:
        module.compile(dynamic=True)  # the number of targets varies


def remember(
    memory: Memory | None, inputs: list[Tensor], tokens: Tokens, mem_len: int, reuse_len: int | None = None
) -> Memory | None:
    """The latest `mem_len` tokens, once the first `reuse_len` of these have joined. It starts empty, not zero."""
    if not (mem_len and inputs):
        return None
    states_LBMD = torch.stack([h_BTD[:, :reuse_len] for h_BTD in inputs])
    present_BM = tokens.order_BT[:, :reuse_len] < PADDING
    if memory is not None and present_BM.shape[1] < mem_len:
        states_LBMD = torch.cat([memory.states_LBMD, states_LBMD], 2)
        present_BM = torch.cat([memory.present_BM, present_BM], 1)
    return Memory(states_LBMD[:, :, -mem_len:], present_BM[:, -mem_len:])
