"""Transformer-XL (Dai et al. 2019) with XLNet's two streams (Yang et al. 2019).

Unlike in the authors' code, the sinusoids get one dropout mask for the whole batch, and not one for each row.

Shapes: B rows of T tokens; K keys; Q queries; R distances; width D.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.core import checks
from firth.transformer.backbones.attention import AttentionInputs, RelativeAttention, sinusoids
from firth.transformer.backbones.base import Shape, Tokens
from firth.transformer.backbones.cache import KeyValueCache
from firth.transformer.backbones.initialisation import initialise
from firth.transformer.backbones.streams import Places, TwoStreams, WithDropout


def relu_squared(x: Tensor) -> Tensor:
    return F.relu(x).square()


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"gelu": F.gelu, "relu": F.relu, "relu2": relu_squared}


class Layer(WithDropout):
    """An attention block and a feed-forward block. The arguments are as for `TransformerXL`."""

    def __init__(self, shape: Shape, activation: str = "gelu", norm: str = "post") -> None:
        super().__init__()
        self.activation, self.pre_norm = ACTIVATIONS[activation], norm == "pre"
        self.attention = RelativeAttention(shape.dim, shape.heads)
        self.expand = nn.Linear(shape.dim, shape.inner_dim)
        self.contract = nn.Linear(shape.inner_dim, shape.dim)
        self.attention_norm, self.output_norm = nn.LayerNorm(shape.dim, 1e-12), nn.LayerNorm(shape.dim, 1e-12)

    def forward(
        self, x_BQD: Tensor, content_BKD: Tensor, inputs: AttentionInputs, dropout_p: float
    ) -> Tensor:
        """Update the vectors `x_BQD` of both streams, which attend to the vectors `content_BKD`."""
        if self.pre_norm:
            norm = self.attention_norm
            seen_BQD = self.attention(norm(x_BQD), norm(content_BKD), inputs, dropout_p)
            x_BQD = self.dropout(seen_BQD, dropout_p, plus=x_BQD)
            return self.dropout(self.feed_forward(self.output_norm(x_BQD), dropout_p), dropout_p, plus=x_BQD)
        seen_BQD = self.attention(x_BQD, content_BKD, inputs, dropout_p)
        x_BQD = self.attention_norm(self.dropout(seen_BQD, dropout_p, plus=x_BQD))
        return self.output_norm(self.dropout(self.feed_forward(x_BQD, dropout_p), dropout_p, plus=x_BQD))

    def feed_forward(self, x_BQD: Tensor, dropout_p: float) -> Tensor:
        return self.contract(self.dropout(self.activation(self.expand(x_BQD)), dropout_p))


class TransformerXL(TwoStreams):
    """The default backbone. To change its layers, set `layer_class` in a subclass.

    Args:
        activation: The activation of the feed-forward blocks: "gelu", "relu", or "relu2" for ReLU squared.
        norm: "post" applies LayerNorm after each block, and "pre" before each block and once at the end.
    """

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
        self.dropout_p = shape.dropout
        initialise(self, seed, local=init == "local")
        self.prepare_to_train()

    def attention_mask(self, limit_BQ: Tensor, order_BK: Tensor, distance_BQK: Tensor) -> Tensor:
        """Return true where a query may not see a key, because the key's place in the order reaches its limit.

        `distance_BQK` is the position of the query minus that of the key.
        """
        return order_BK[:, None] >= limit_BQ[:, :, None]

    def attention_inputs(
        self, tokens: Tokens, places: Places, cache: KeyValueCache | None, dropout_p: float
    ) -> AttentionInputs:
        weight, length = self.embedding.weight, tokens.ids_BT.shape[1]
        position_BQ, order_BQ, limit_BQ, position_BK, order_BK, until_BK = places
        keys, distance_BQK = order_BK.shape[1], position_BQ[:, :, None] - position_BK[:, None]
        nearest, farthest = 1 - length, keys - 1
        if tokens.backwards_B is not None:  # the distances are those of the text as it was written
            distance_BQK, nearest = distance_BQK * (1 - 2 * tokens.backwards_B)[:, None, None], 1 - keys
        masked_BQK = self.attention_mask(limit_BQ, order_BK, distance_BQK)
        if cache is not None:  # attention reaches only as far as it did in training
            nearest, farthest, unlimited_BQK = -cache.ahead, cache.behind, distance_BQK
            distance_BQK = distance_BQK.clamp(nearest, farthest)
            masked_BQK |= distance_BQK != unlimited_BQK
        elif until_BK is not None:
            masked_BQK |= order_BQ[:, :, None] >= until_BK[:, None]
        elif tokens.position_BT is not None and keys:
            nearest, farthest = map(int, distance_BQK.aminmax())
        other_BQK = None
        if (segment_BT := tokens.segment_BT) is not None:
            segment_BK = F.pad(segment_BT, (keys - length, 0))
            other_BQK = segment_BT.gather(1, position_BQ)[:, :, None] != segment_BK[:, None]

        if cache is None or (sinusoid_RD := cache.sinusoid_RD) is None:
            distance_R = torch.arange(nearest, max(nearest, farthest) + 1, device=weight.device).to(weight)
            sinusoid_RD = self.dropout(sinusoids(distance_R, weight.shape[1]), dropout_p)
        if cache is not None:
            cache.sinusoid_RD = sinusoid_RD
        return AttentionInputs(sinusoid_RD, distance_BQK.sub_(nearest), masked_BQK, other_BQK, None, places)
