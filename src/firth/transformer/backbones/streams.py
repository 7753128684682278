"""The pass of XLNet's two streams through a stack of layers, which Firth's own backbones share.

The content stream starts as a token's embedding, and the query stream as one learned vector. They share their
weights, so they go through each layer as one tensor. Training, scoring and decoding all run this code.

Shapes: B rows of T tokens, of which P are read; Q vectors attend to K keys; M tokens of memory; width D.
"""

from abc import abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from firth.transformer.backbones.base import PADDING, Backbone, Memory, Queries, Tokens, set_compiled
from firth.transformer.backbones.cache import KeyValueCache
from firth.transformer.backbones.traits import Traits


class Places(NamedTuple):
    """Where each vector and each key of a layer stands, in the text and in the factorisation order."""

    position_BQ: Tensor
    order_BQ: Tensor
    limit_BQ: Tensor  # the first place in the order that the vector may not see
    position_BK: Tensor  # the memory has negative positions
    order_BK: Tensor
    until_BK: Tensor | None = None  # the place in the order from which a key is hidden again

    def queries(self, start: int, stop: int | None) -> "Places":
        """Return the places for a range of the vectors."""
        position_BQ, order_BQ, limit_BQ = (x[:, start:stop] for x in self[:3])
        return Places(position_BQ, order_BQ, limit_BQ, *self[3:])


class WithDropout(nn.Module):
    def dropout(self, x: Tensor, dropout_p: float, plus: Tensor | None = None) -> Tensor:
        """Apply dropout, and then add any residual connection."""
        x = F.dropout(x, dropout_p) if dropout_p else x
        return x if plus is None else plus + x


class TwoStreams(Backbone, WithDropout):
    """A stack of layers for both streams. A subclass implements `build` and `attention_inputs`."""

    query_start: nn.Parameter
    layers: nn.ModuleList
    final_norm: nn.Module
    dropout_p: float

    @property
    def traits(self) -> Traits:
        return Traits(key_value_cache=True)

    @abstractmethod
    def attention_inputs(
        self, tokens: Tokens, places: Places, cache: KeyValueCache | None, dropout_p: float
    ) -> Any:
        """Return what all the layers need to attend, as a NamedTuple with `places`, `cache` and `queries`."""

    def forward(
        self,
        tokens: Tokens,
        read_BP: Tensor | None = None,
        queries: Queries | None = None,
        memory: Memory | None = None,
        cache: KeyValueCache | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        dropout_p, length = self.dropout_p if self.training else 0.0, tokens.ids_BT.shape[1]
        if torch.is_grad_enabled():  # a sparse gradient spares the CPU a second table of zeros
            self.embedding.sparse = self.tied and tokens.ids_BT.is_cpu
        x_BQD = self.embedding(tokens.ids_BT)
        if queries is not None:
            x_BQD = torch.cat([x_BQD, self.query_start.expand(*queries.position_BP.shape, -1)], 1)
        x_BQD = self.dropout(x_BQD, dropout_p)
        read = queries if read_BP is None else Queries.at(tokens, read_BP)
        places = places_of(tokens, read, queries is not None, memory, cache)
        inputs = self.attention_inputs(tokens, places, cache, dropout_p)
        every, contents = inputs if read_BP is None else inputs.queries(0, length), []
        for depth, layer in enumerate(self.layers):
            h_BTD, g_BPD = (x_BQD, x_BQD) if queries is None else x_BQD.tensor_split([length], 1)
            contents.append(h_BTD.detach())
            content_BKD = torch.cat([memory.states_LBMD[depth], h_BTD], 1) if memory else h_BTD.contiguous()
            part = every
            if depth + 1 == len(self.layers) and read is not None:  # nothing uses the other outputs
                x_BQD = g_BPD if read_BP is None else h_BTD.take_along_dim(read_BP[:, :, None], 1)
                part = inputs.queries(length, None)
            if cache is not None:
                part = part._replace(cache=cache.layer(depth))
            if self.activation_checkpointing and torch.is_grad_enabled():
                x_BQD = checkpoint(layer, x_BQD, content_BKD, part, dropout_p, use_reentrant=False)
            else:
                x_BQD = layer(x_BQD, content_BKD, part, dropout_p)
        return self.dropout(self.final_norm(x_BQD), dropout_p), contents

    def stages(self) -> list[list[nn.Parameter]]:
        return [list(module.parameters()) for module in (self.embedding, *self.layers)]

    def freeze_unused(self, queries: bool, segments: bool) -> None:
        for name, parameter in self.named_parameters():
            if "segment" in name or name == "query_start":
                parameter.requires_grad_(segments if "segment" in name else queries)

    def prepare_to_train(self, activation_checkpointing: bool = False, compile: bool = False) -> None:
        self.activation_checkpointing = activation_checkpointing
        for layer in self.layers:
            set_compiled(layer, compile)


def places_of(
    tokens: Tokens,
    read: Queries | None,
    query_stream: bool,
    memory: Memory | None,
    cache: KeyValueCache | None,
) -> Places:
    """Return the places of all the tokens, followed by those of the vectors that are `read`."""
    device, (rows, length) = tokens.ids_BT.device, tokens.ids_BT.shape
    position_BQ, order_BQ = tokens.position_BT, tokens.order_BT
    if position_BQ is None:
        position_BQ = torch.arange(length, device=device).expand(rows, -1)
    position_BK, order_BK, limit_BQ = position_BQ, order_BQ, order_BQ + 1  # a token sees itself
    if read is not None:
        position_BQ = torch.cat([position_BQ, read.position_BP], 1)
        order_BQ = torch.cat([order_BQ, read.order_BP], 1)
        limit_BQ = torch.cat([limit_BQ, read.order_BP if query_stream else read.order_BP + 1], 1)
    until_BK = tokens.until_BT
    if cache is not None:
        position_BK, order_BK = cache.admit(position_BK, order_BK)
    elif memory is not None:
        before_M = torch.arange(-memory.present_BM.shape[1], 0, device=device)
        position_BK = torch.cat([before_M.expand(rows, -1), position_BK], 1)
        order_BK = torch.cat([torch.where(memory.present_BM, -PADDING, PADDING), order_BK], 1)
        until_BK = None if until_BK is None else F.pad(until_BK, (len(before_M), 0), value=memory.until)
    return Places(position_BQ, order_BQ, limit_BQ, position_BK, order_BK, until_BK)
