"""The interface of a backbone, which is the network that turns tokens into vectors.

Each token has a place in the factorisation order, and that one number expresses every attention mask:

    content stream   h_i knows the token x_i      and attends to h_j where order_j <= order_i
    query stream     g_i knows only its position  and attends to h_j where order_j <  order_i

This rule is transitive, so no token can pass a target's identity back to that target, at any depth.

Shapes: B rows of T tokens, of which P are read; M tokens of memory; L layers of width D.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from firth.config.settings import Configurable
from firth.transformer.backbones.traits import Traits

PADDING = 1 << 50  # a place so late in the order that no real token sees it
NEVER = PADDING + 1


class Tokens(NamedTuple):
    """The input of a backbone."""

    ids_BT: Tensor
    order_BT: Tensor  # each token's place in the factorisation order
    segment_BT: Tensor | None = None
    backwards_B: Tensor | None = None  # true for a row whose text is reversed
    position_BT: Tensor | None = None  # each token's position in the text, by default 0, 1, 2, ...
    until_BT: Tensor | None = None  # the place in the order from which a token is hidden again

    def columns(self, part: slice) -> "Tokens":
        """Return a range of the tokens in each row."""
        return Tokens(*(x if x is None or x.ndim == 1 else x[:, part] for x in self))  # type: ignore[arg-type]


class Queries(NamedTuple):
    """The positions at which the query stream is computed, and their places in the order."""

    position_BP: Tensor
    order_BP: Tensor

    @classmethod
    def at(cls, tokens: Tokens, column_BP: Tensor) -> "Queries":
        """Return the queries for the tokens in the given columns."""
        position_BP = column_BP if tokens.position_BT is None else tokens.position_BT.gather(1, column_BP)
        return cls(position_BP, tokens.order_BT.gather(1, column_BP))


class Memory(NamedTuple):
    """Each layer's inputs for the preceding text, which all tokens see."""

    states_LBMD: Tensor
    present_BM: Tensor  # false for padding
    until: int = NEVER  # as `Tokens.until_BT`, and only if the tokens have that

    def rows(self, part: slice) -> "Memory":
        return Memory(self.states_LBMD[:, part], self.present_BM[part])


class Shape(NamedTuple):
    """The sizes that the model asks its backbone to have."""

    vocabulary_size: int
    dim: int
    layers: int
    heads: int
    inner_dim: int
    dropout: float = 0.0


class Backbone(Configurable, nn.Module, ABC):
    """The base class of the backbones. A subclass implements `build` and `forward`."""

    embedding: nn.Embedding  # the input vectors
    tied = False  # whether the output layer shares them

    @property
    def traits(self) -> Traits:
        """The limits of this backbone, and the defaults that suit it."""
        return Traits()

    @abstractmethod
    def build(self, shape: Shape, seed: int = 0, init: str = "local") -> None:
        """Create the parameters. `init` is the model's setting of that name."""

    @abstractmethod
    def forward(
        self,
        tokens: Tokens,
        read_BP: Tensor | None = None,
        queries: Queries | None = None,
        memory: Memory | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the query stream at the `queries`, or else the content stream in the columns `read_BP` or in all.

        The second result has each layer's input in the content stream. If it is empty, there is no memory.
        """

    @property
    def output_vectors(self) -> Tensor:
        """The table that the output layer takes as its weight."""
        return self.embedding.weight

    def readout(self, hidden_ND: Tensor) -> Tensor:
        """Turn the last layer's vectors into those that the output layer takes."""
        return hidden_ND

    def drop_readout(self) -> None:
        """Remove the weights of `readout`, when the head of a task replaces the output layer."""

    def start_from(self, trained: "Backbone") -> None:
        """Copy the weights of a trained backbone."""
        self.load_state_dict(trained.state_dict())

    def check_suits(self, causal: bool, mem_len: int) -> None:
        """Refuse an objective or a memory that this backbone cannot have."""

    def stages(self) -> list[list[nn.Parameter]]:
        """Return the parameters in groups from the input to the output, for layer-wise learning rates."""
        return [list(self.parameters())]

    def freeze_unused(self, queries: bool, segments: bool) -> None:
        """Freeze the parameters that training will not use, because DDP expects a gradient for all others."""

    def prepare_to_train(self, activation_checkpointing: bool = False, compile: bool = False) -> None:
        """Apply the model's settings of these names."""
        set_compiled(self, compile)


def set_compiled(module: nn.Module, compiled: bool) -> None:
    """Turn `torch.compile` on or off for a module."""
    module._compiled_call_impl = None
    if compiled:
        module.compile(dynamic=True)  # the number of targets varies


def remember(
    memory: Memory | None, inputs: list[Tensor], tokens: Tokens, mem_len: int, reuse_len: int | None = None
) -> Memory | None:
    """Append the first `reuse_len` tokens to the memory, and keep its last `mem_len` tokens."""
    if not (mem_len and inputs):
        return None
    states_LBMD = torch.stack([h_BTD[:, :reuse_len] for h_BTD in inputs])
    present_BM = tokens.order_BT[:, :reuse_len] < PADDING
    if memory is not None and present_BM.shape[1] < mem_len:
        states_LBMD = torch.cat([memory.states_LBMD, states_LBMD], 2)
        present_BM = torch.cat([memory.present_BM, present_BM], 1)
    return Memory(states_LBMD[:, :, -mem_len:], present_BM[:, -mem_len:])
