"""The initial weights of Firth's own backbones. Shapes: H heads and G key-value heads of width E; F frequencies."""

import torch
from torch import Tensor, nn

from firth.transformer.backbones.attention import RelativeAttention, sinusoids
from firth.transformer.backbones.base import Backbone

_BASE_WIDTH = 768  # the width for which the paper chose its initial values


def initialise(backbone: Backbone, seed: int, std: float = 0.02, local: bool = False) -> None:
    """Draw the weights as in the XLNet paper. With `local`, narrow layers start larger, and heads on a neighbour.

    Norms, and parameters that a subclass has added outside a linear layer, keep their values.
    """
    generator = torch.Generator().manual_seed(seed)
    gain = (_BASE_WIDTH / backbone.embedding.embedding_dim) ** 0.5 if local else 1
    nn.init.normal_(backbone.get_parameter("query_start"), std=std, generator=generator)
    for module in backbone.modules():
        if isinstance(module, nn.Embedding):
            nn.init.normal_(module.weight, std=std, generator=generator)
        elif isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=std * gain, generator=generator)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
        elif isinstance(module, RelativeAttention):
            for vector in (module.content_bias, module.position_bias, module.segment_bias, module.segments):
                nn.init.normal_(vector, std=std, generator=generator)
    for module in backbone.modules():
        if local and isinstance(module, RelativeAttention):
            look_at_neighbours(module)


@torch.no_grad()
def look_at_neighbours(attention: RelativeAttention, height: float = 10.0) -> None:
    """Give the heads a peak of this height in their scores, at the distances 1, -1, 2, -2, ...

    All queries start as one vector, so with uniform attention they learn nothing about their position, and a
    small XLNet can stay at the unigram loss for a whole run. Here W passes the fastest sinusoids on, and v is
    their value at the head's own distance o, so that v . W r(d) is a sum of cos(f (d - o)).
    """
    (heads, width), dim = attention.position_bias.shape, attention.position.in_features
    part_E = torch.arange(width)
    fastest_E = part_E // 2 + part_E % 2 * (dim // 2)
    attention.position.weight.view(heads, width, dim)[:, part_E, fastest_E] += 1
    peak_HE = sinusoids(_neighbours(heads), dim)[:, fastest_E] * height / (width / 2 * width**-0.5)
    attention.position_bias.add_(peak_HE)


@torch.no_grad()
def rotary_local_start(query_bias_HE: Tensor, key_bias_GE: Tensor, base: float, height: float = 7.0) -> None:
    """Give rotary heads a peak of this height in their scores, at the distances 1, -1, 2, -2, ...

    This has the purpose of `look_at_neighbours`. The bias of k is constant on the faster half of the frequencies.
    That of q is the same, turned back by the head's distance o, so their product is a sum of cos(f (d - o)).
    """
    heads, width = query_bias_HE.shape
    fast_F = torch.arange(width // 2) < max(1, width // 4)
    size_F = fast_F * (height * width**0.5 / fast_F.sum()) ** 0.5
    angle_HF = -_neighbours(heads)[:, None] / base ** (torch.arange(0, width, 2) / width)
    query_bias_HE += torch.cat([size_F * angle_HF.cos(), size_F * angle_HF.sin()], 1)
    key_bias_GE[:, : width // 2] += size_F


def _neighbours(heads: int) -> Tensor:
    head_H = torch.arange(heads)
    return (head_H // 2 + 1.0) * (1 - 2 * (head_H % 2))
