"""Transformer-XL (Dai et al. 2019) with XLNet's two streams (Yang et al. 2019).

The content stream starts as a token's embedding, and the query stream as one learned vector. They share their
weights, and so go through each layer as one tensor. Training, scoring and decoding all run `Layer.forward`.

Departure from the authors' code: the sinusoids get one dropout mask for the batch, and not one for each row.

Shapes: B rows of T tokens, of which P are read; K keys; Q queries; R distances; width D.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from firth.core import checks
from firth.kernels.linear import Linear
from firth.transformer import kernels
from firth.transformer.backbones.attention import AttentionInputs, RelativeAttention, sinusoids
from firth.transformer.backbones.base import (
    PADDING,
    Backbone,
    Cache,
    Memory,
    Queries,
    Shape,
    Tokens,
    set_compiled,
)
from firth.transformer.backbones.cache import KeyValueCache
from firth.transformer.kernels.agreement import KernelCheck
from firth.transformer.kernels.dropout import dropout
from firth.transformer.kernels.feed_forward import FeedForward

_BASE_WIDTH = 768  # for which the paper chose its initial values


def relu_squared(x: Tensor) -> Tensor:
    return F.relu(x).square()


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "relu": F.relu, "relu2": relu_squared}


class Layer(nn.Module):
    kernel_agrees = False
    """Whether the CPU kernel has been found to compute what `feed_forward` does."""

    def __init__(self, shape: Shape, activation: str = "gelu", norm: str = "post") -> None:
        super().__init__()
        self.activation, self.pre_norm = ACTIVATIONS[activation], norm == "pre"
        self.attention = RelativeAttention(shape.dim, shape.heads)
        self.expand, self.contract = (
            Linear(shape.dim, shape.inner_dim),
            Linear(shape.inner_dim, shape.dim),
        )
        self.attention_norm, self.output_norm = nn.LayerNorm(shape.dim, 1e-12), nn.LayerNorm(shape.dim, 1e-12)

    def forward(
        self, x_BQD: Tensor, content_BKD: Tensor, inputs: AttentionInputs, dropout_p: float
    ) -> Tensor:
        """`x_BQD` holds the vectors to update, of both streams, and `content_BKD` those that they attend to."""
        if self.pre_norm:
            norm = self.attention_norm
            x_BQD = dropout(
                self.attention(norm(x_BQD), norm(content_BKD), inputs, dropout_p), dropout_p, x_BQD
            )
            return dropout(self.feed_forward(self.output_norm(x_BQD), dropout_p), dropout_p, plus=x_BQD)
        seen_BQD = self.attention(x_BQD, content_BKD, inputs, dropout_p)
        x_BQD = self.attention_norm(dropout(seen_BQD, dropout_p, plus=x_BQD))
        return self.output_norm(dropout(self.feed_forward(x_BQD, dropout_p), dropout_p, plus=x_BQD))

    def feed_forward(self, x_BQD: Tensor, dropout_p: float) -> Tensor:
        if kernels.may_replace(self, x_BQD) and kernels.are_plain(self.expand, self.contract):
            weights = self.expand.weight, self.expand.bias, self.contract.weight, self.contract.bias
            return FeedForward.apply(x_BQD.flatten(0, 1), *weights, dropout_p).view_as(x_BQD)
        return self.contract(dropout(self.activation(self.expand(x_BQD)), dropout_p))


class TransformerXL(Backbone):
    """The settings are explained in `conf/backbone/transformer_xl.yaml`."""

    layer_class: type[Layer] = Layer

    def __init__(self, activation: str = "gelu", norm: str = "post") -> None:
        super().__init__()
        self.activation = checks.choice("backbone.activation", activation, ACTIVATIONS)
        self.norm = checks.choice("backbone.norm", norm, ("post", "pre"))

    def build(self, shape: Shape, seed: int = 0, init: str = "local") -> None:
        self.embedding = nn.Embedding(shape.vocabulary_size, shape.dim)
        self.query_start = nn.Parameter(torch.zeros(shape.dim))
        self.layers = nn.ModuleList(
            self.layer_class(shape, self.activation, self.norm) for _ in range(shape.layers)
        )
        self.final_norm = nn.LayerNorm(shape.dim, 1e-12) if self.norm == "pre" else nn.Identity()
        self.dropout = shape.dropout
        self.initialise(seed, local=init == "local")
        self.prepare_to_train()

    def initialise(self, seed: int, std: float = 0.02, local: bool = False) -> None:
        """As in the paper, or `local`: each head starts on a neighbour, and narrow layers start larger.

        Norms, and parameters that a subclass has added outside a linear layer, keep their values.
        """
        generator = torch.Generator().manual_seed(seed)
        gain = (_BASE_WIDTH / self.embedding.embedding_dim) ** 0.5 if local else 1
        nn.init.normal_(self.query_start, std=std, generator=generator)
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=std, generator=generator)
            elif isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=std * gain, generator=generator)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
            elif isinstance(module, RelativeAttention):
                for vector in (
                    module.content_bias,
                    module.position_bias,
                    module.segment_bias,
                    module.segments,
                ):
                    nn.init.normal_(vector, std=std, generator=generator)
        if local:
            for module in self.modules():
                if isinstance(module, RelativeAttention):
                    module.look_at_neighbours()

    def forward(
        self,
        tokens: Tokens,
        read_BP: Tensor | None = None,
        queries: Queries | None = None,
        memory: Memory | None = None,
        cache: KeyValueCache | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        dropout_p, length = self.dropout if self.training else 0.0, tokens.ids_BT.shape[1]
        # A sparse gradient is added into the output layer's, and spares the CPU a second table of zeros.
        if torch.is_grad_enabled():
            self.embedding.sparse = self.tied and tokens.ids_BT.is_cpu
        x_BQD = self.embedding(tokens.ids_BT)
        if queries is not None:
            x_BQD = torch.cat([x_BQD, self.query_start.expand(*queries.position_BP.shape, -1)], 1)
        x_BQD = dropout(x_BQD, dropout_p)
        inputs = self._attention_inputs(tokens, read_BP, queries, memory, cache, dropout_p)
        every = inputs.queries(0, x_BQD.shape[1])
        if self.training and self.kernel_check and kernels.apply_to(x_BQD):
            self.kernel_check(self.layers, every, expect_feed_forward=self.activation == "gelu")

        contents = []
        for depth, layer in enumerate(self.layers):
            h_BTD, g_BPD = x_BQD.split([length, x_BQD.shape[1] - length], 1)
            contents.append(h_BTD.detach())
            content_BKD = (
                h_BTD.contiguous() if memory is None else torch.cat([memory.states_LBMD[depth], h_BTD], 1)
            )
            part = every
            if depth + 1 == len(self.layers) and (queries is not None or read_BP is not None):
                # Nothing would read the last layer's other outputs.
                x_BQD = g_BPD if read_BP is None else h_BTD.take_along_dim(read_BP[:, :, None], 1)
                part = inputs.queries(length, None)
            if cache is not None:
                part = part._replace(cache=cache.layer(depth))
            if self.activation_checkpointing and torch.is_grad_enabled():
                x_BQD = checkpoint(layer, x_BQD, content_BKD, part, dropout_p, use_reentrant=False)
            else:
                x_BQD = layer(x_BQD, content_BKD, part, dropout_p)
        return dropout(self.final_norm(x_BQD), dropout_p), contents

    def decoder(self, behind: int, ahead: int) -> Callable[[int], Cache]:
        table = self.embedding.weight
        sinusoid_RD = sinusoids(torch.arange(-ahead, behind + 1).to(table), table.shape[1])
        return partial(KeyValueCache, self, behind, ahead, sinusoid_RD, {})

    def stages(self) -> list[list[nn.Parameter]]:
        return [list(module.parameters()) for module in (self.embedding, *self.layers)]

    def freeze_unused(self, queries: bool, segments: bool) -> None:
        for name, parameter in self.named_parameters():
            if "segment" in name or name == "query_start":
                parameter.requires_grad_(segments if "segment" in name else queries)

    def prepare_to_train(self, activation_checkpointing: bool = False, compile: bool = False) -> None:
        self.activation_checkpointing = activation_checkpointing
        self.kernel_check = None if compile else KernelCheck()
        for layer in self.layers:
            set_compiled(layer, compile)

    def _attention_inputs(
        self,
        tokens: Tokens,
        read_BP: Tensor | None,
        queries: Queries | None,
        memory: Memory | None,
        cache: KeyValueCache | None,
        dropout_p: float,
    ) -> AttentionInputs:
        """For all the tokens, and after them for those that are read or for the queries."""
        weight, (rows, length) = self.embedding.weight, tokens.ids_BT.shape
        in_a_row = tokens.position_BT is None
        position_BT = tokens.position_BT
        if position_BT is None:
            position_BT = torch.arange(length, device=weight.device).expand(rows, -1)
        position_BQ, limit_BQ = position_BT, tokens.order_BT + 1  # each sees the keys below its limit
        order_BQ = tokens.order_BT
        if tokens.until_BT is not None and (queries is not None or read_BP is not None):
            order_BP = tokens.order_BT.gather(1, read_BP) if queries is None else queries.order_BP  # type: ignore[arg-type]
            order_BQ = torch.cat([order_BQ, order_BP], 1)
        if read_BP is not None:
            queries = Queries(position_BT.gather(1, read_BP), limit_BQ.gather(1, read_BP))
        if queries is not None:
            position_BQ = torch.cat([position_BQ, queries.position_BP], 1)
            limit_BQ = torch.cat([limit_BQ, queries.order_BP], 1)
        if cache is not None:
            return cache.admit(tokens, position_BQ, limit_BQ)

        position_BK, order_BK = position_BT, tokens.order_BT
        if memory is not None:
            before_M = torch.arange(-memory.present_BM.shape[1], 0, device=weight.device)
            position_BK = torch.cat([before_M.expand(rows, -1), position_BK], 1)
            order_BK = torch.cat([torch.where(memory.present_BM, -PADDING, PADDING), order_BK], 1)
        keys = order_BK.shape[1]
        distance_BQK, nearest, farthest = position_BQ[:, :, None] - position_BK[:, None], 1 - length, keys - 1
        if tokens.backwards_B is not None:  # distances are those of the text as it was written
            distance_BQK, nearest = distance_BQK * (1 - 2 * tokens.backwards_B)[:, None, None], 1 - keys
        if not in_a_row and keys and tokens.until_BT is None:  # MPNet only repeats positions of the row
            nearest, farthest = map(int, distance_BQK.aminmax())
        distance_R = torch.arange(
            nearest, max(nearest, farthest) + 1, device=weight.device, dtype=weight.dtype
        )

        other_BQK = None
        if (segment_BT := tokens.segment_BT) is not None:
            segment_BK = F.pad(segment_BT, (keys - length, 0))
            other_BQK = segment_BT.gather(1, position_BQ)[:, :, None] != segment_BK[:, None]
        masked_BQK = order_BK[:, None] >= limit_BQ[:, :, None]
        if tokens.until_BT is not None:
            masked_BQK[:, :, keys - length :] |= order_BQ[:, :, None] >= tokens.until_BT[:, None]
        return AttentionInputs(
            dropout(sinusoids(distance_R, weight.shape[1]), dropout_p),
            distance_BQK.sub_(nearest),
            masked_BQK,
            other_BQK,
            in_a_row,
        )
