"""A reference implementation of Hugging Face's `XLNetLMHeadModel`.

This file describes the other library, so do not edit it when you edit the backbone. An export compares the two,
and refuses a model that would give different results in `transformers`.

Shapes: one row of T tokens; width D, in H heads of width E.
"""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F

ACTIVATIONS = ("gelu", "relu", "relu2")


def reference_logits(
    weights: Mapping[str, Tensor],
    layers: int,
    activation: str,
    ids_T: Tensor,
    order_T: Tensor,
    segment_T: Tensor,
) -> tuple[Tensor, Tensor]:
    """Return the logits of the content stream and of the query stream. Each query must see some token."""
    table = weights["transformer.word_embedding.weight"]
    length, dim = len(ids_T), table.shape[1]
    place_T = torch.arange(length)
    angle = torch.arange(1.0 - length, length)[:, None] * 10_000 ** (-torch.arange(0, dim, 2) / dim)
    sinusoid_RD = torch.cat([angle.sin(), angle.cos()], 1)
    distance_TT, other_TT = place_T[:, None] - place_T + length - 1, (segment_T[:, None] != segment_T).long()

    def layer(x_TD: Tensor, content_TD: Tensor, seen_TT: Tensor, depth: int) -> Tensor:
        def w(name: str) -> Tensor:
            return weights[f"transformer.layer.{depth}.{name}"]

        def norm(x: Tensor, part: str) -> Tensor:
            weight, bias = w(f"{part}.layer_norm.weight"), w(f"{part}.layer_norm.bias")
            return F.layer_norm(x, (dim,), weight, bias, 1e-12)

        def term(bias: str, keys: Tensor) -> Tensor:
            return torch.einsum("ihe,jhe->hij", q + w(f"rel_attn.{bias}"), keys)

        sources = {"q": x_TD, "k": content_TD, "v": content_TD, "r": sinusoid_RD}
        q, k, v, r = (torch.einsum("id,dhe->ihe", x, w(f"rel_attn.{name}")) for name, x in sources.items())
        score_HTT = (
            term("r_w_bias", k)
            + term("r_r_bias", r).take_along_dim(distance_TT[None], 2)
            + term("r_s_bias", w("rel_attn.seg_embed")).take_along_dim(other_TT[None], 2)
        ) / q.shape[2] ** 0.5
        share_HTT = score_HTT.masked_fill(~seen_TT, -1e30).softmax(2)
        seen_THE = torch.einsum("hij,jhe->ihe", share_HTT, v)
        x_TD = norm(x_TD + torch.einsum("ihe,dhe->id", seen_THE, w("rel_attn.o")), "rel_attn")
        z = F.linear(x_TD, w("ff.layer_1.weight"), w("ff.layer_1.bias"))
        gelu = z * (1 + torch.erf(z / 2**0.5)) / 2
        inner = {"gelu": gelu, "relu": z.clamp(min=0), "relu2": z.clamp(min=0) ** 2}[activation]
        return norm(x_TD + F.linear(inner, w("ff.layer_2.weight"), w("ff.layer_2.bias")), "ff")

    h_TD, g_TD = table[ids_T], weights["transformer.mask_emb"][0].expand(length, -1)
    for depth in range(layers):
        g_TD = layer(g_TD, h_TD, order_T < order_T[:, None], depth)
        h_TD = layer(h_TD, h_TD, order_T <= order_T[:, None], depth)
    return F.linear(h_TD, table, weights["lm_loss.bias"]), F.linear(g_TD, table, weights["lm_loss.bias"])
