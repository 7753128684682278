"""A Llama-style backbone: pre-norm with RMSNorm, rotary positions, SwiGLU and grouped key-value heads.

Rotary positions (Su et al. 2021) turn each pair of a head's dimensions by the position times a frequency f:

    score_ij = rotate(q_i, f p_i) . rotate(k_j, f p_j) / sqrt(E),    which depends on the distance p_i - p_j

A vector of the query stream is turned by the position of its target. As in Llama, there is no dropout on the
attention weights, and there are no segments. A vector that may see no key gets zero from attention.

Shapes: B rows of Q vectors and K keys of width D; H heads and G key-value heads, of width E.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from firth.core import checks
from firth.core.errors import FirthError
from firth.transformer.backbones.base import Shape, Tokens
from firth.transformer.backbones.cache import KeyValueCache, LayerCache
from firth.transformer.backbones.initialisation import initialise, rotary_local_start
from firth.transformer.backbones.streams import Places, TwoStreams, WithDropout
from firth.transformer.backbones.traits import PRETRAINED_DEFAULTS, Traits

_PAIRS_AT_ONCE = 1 << 20  # of a query and a key in one row


def turns(position_BQ: Tensor, width: int, base: float) -> Tensor:
    """Return the cosines and the signed sines for `rotate`, with the shape 2BQ1E."""
    frequency_F = 1 / base ** (torch.arange(0, width, 2, device=position_BQ.device) / width)
    angle_BQ1F = position_BQ[:, :, None, None] * frequency_F
    cos, sin = angle_BQ1F.cos(), angle_BQ1F.sin()
    return torch.stack([torch.cat([cos, cos], 3), torch.cat([-sin, sin], 3)])


class Mask(NamedTuple):
    """What each vector may see. A softmax needs one finite score, so a vector that is blind sees all here."""

    seen_B1QK: Tensor
    blind_B1Q1: Tensor


class RotaryInputs(NamedTuple):
    """What every layer needs in order to attend."""

    places: Places
    query_turn_2BQ1E: Tensor
    key_turn_2BK1E: Tensor  # during decoding, only for the new tokens
    mask_for: Callable[[Places], Mask]
    mask: Mask | None  # None for long rows, whose mask is made a few vectors at a time
    cache: LayerCache | None = None

    def queries(self, start: int, stop: int | None) -> "RotaryInputs":
        """Return the inputs for a range of the vectors."""
        mask = Mask(*(x[:, :, start:stop] for x in self.mask)) if self.mask else None
        turn = self.query_turn_2BQ1E[:, :, start:stop]
        return self._replace(places=self.places.queries(start, stop), query_turn_2BQ1E=turn, mask=mask)


class RotaryAttention(nn.Module):
    def __init__(
        self, dim: int, heads: int, kv_heads: int, width: int, bias: bool, norm: Callable[[int], nn.Module]
    ) -> None:
        super().__init__()
        self.width = width
        self.query = nn.Linear(dim, heads * width, bias)
        self.key = nn.Linear(dim, kv_heads * width, bias)
        self.value = nn.Linear(dim, kv_heads * width, bias)
        self.output = nn.Linear(heads * width, dim, bias=False)
        self.query_norm, self.key_norm = norm(width), norm(width)

    def forward(self, x_BQD: Tensor, content_BKD: Tensor, inputs: RotaryInputs) -> Tensor:
        heads = (-1, self.width)
        q_BQHE = self.rotate(self.query_norm(self.query(x_BQD).unflatten(2, heads)), inputs.query_turn_2BQ1E)
        k_BKGE = self.rotate(self.key_norm(self.key(content_BKD).unflatten(2, heads)), inputs.key_turn_2BK1E)
        v_BKGE = self.value(content_BKD).unflatten(2, heads)
        if inputs.cache is not None:
            k_BKGE, v_BKGE = inputs.cache.append(k_BKGE, v_BKGE)
        if inputs.mask is not None:
            return self.output(attend(q_BQHE, k_BKGE, v_BKGE, inputs.mask))

        def attend_part(start: int, stop: int) -> Tensor:
            mask = inputs.mask_for(inputs.places.queries(start, stop))
            return attend(q_BQHE[:, start:stop], k_BKGE, v_BKGE, mask)

        # The backward pass makes each part's mask again, so memory grows with the length and not with its square.
        size = max(1, _PAIRS_AT_ONCE // k_BKGE.shape[1])
        starts = range(0, q_BQHE.shape[1], size)
        parts = [checkpoint(attend_part, start, start + size, use_reentrant=False) for start in starts]
        return self.output(torch.cat(parts, 1))

    def rotate(self, x_BQHE: Tensor, turn_2BQ1E: Tensor) -> Tensor:
        """Turn each pair of dimensions (e, e + E / 2) by its angle."""
        cos, sin = turn_2BQ1E.to(x_BQHE.dtype)
        return torch.addcmul(x_BQHE * cos, x_BQHE.roll(x_BQHE.shape[3] // 2, 3), sin)


def attend(q_BQHE: Tensor, k_BKGE: Tensor, v_BKGE: Tensor, mask: Mask) -> Tensor:
    """Return the attention of all the heads, side by side."""
    q, k, v = (x.transpose(1, 2) for x in (q_BQHE, k_BKGE, v_BKGE))
    if not q.is_cpu:  # CUDA's memory-efficient kernel takes a mask, but no grouped heads
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    seen_BHQE = F.scaled_dot_product_attention(q, k, v, mask.seen_B1QK, enable_gqa=q.is_cpu)
    return seen_BHQE.transpose(1, 2).flatten(2) * ~mask.blind_B1Q1[:, 0]


class RotaryLayer(WithDropout):
    """An attention block and a SwiGLU block, each after its own RMSNorm."""

    def __init__(self, shape: Shape, attention: RotaryAttention, norm: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.attention_norm, self.attention, self.output_norm = norm(shape.dim), attention, norm(shape.dim)
        self.gate = nn.Linear(shape.dim, shape.inner_dim, bias=False)
        self.expand = nn.Linear(shape.dim, shape.inner_dim, bias=False)
        self.contract = nn.Linear(shape.inner_dim, shape.dim, bias=False)

    def forward(self, x_BQD: Tensor, content_BKD: Tensor, inputs: RotaryInputs, dropout_p: float) -> Tensor:
        """Update the vectors `x_BQD` of both streams, which attend to the vectors `content_BKD`."""
        normed_BQD = self.attention_norm(x_BQD)
        content_BKD = normed_BQD if content_BKD is x_BQD else self.attention_norm(content_BKD)
        x_BQD = self.dropout(self.attention(normed_BQD, content_BKD, inputs), dropout_p, plus=x_BQD)
        return self.dropout(self.feed_forward(self.output_norm(x_BQD)), dropout_p, plus=x_BQD)

    def feed_forward(self, x_BQD: Tensor) -> Tensor:
        return self.contract(F.silu(self.gate(x_BQD)) * self.expand(x_BQD))


class Rotary(TwoStreams):
    """The backbone of Llama, SmolLM2 and Qwen, with two streams. To change its layers, set `layer_class`.

    Args:
        kv_heads: The number of key-value heads, which must divide the model's `heads`. By default it equals them.
        head_dim: The width of a head, by default `dim // heads`.
        rope_base: The frequencies fall from 1 to about 1 / `rope_base`. The default is 10,000.
        qkv_bias: Whether q, k and v have biases. By default they do with `init="local"`, which needs them.
        qk_norm: Whether each head's q and k pass through an RMSNorm. By default they do not.
        norm_eps: The epsilon of the norms, by default 1e-6.
        tie_embeddings: Whether the output layer shares the input vectors, as it does by default.
        pretrained: The config.json of the Hugging Face model that it was loaded from, if any.
    """

    layer_class: type[RotaryLayer] = RotaryLayer

    def __init__(
        self,
        kv_heads: int | None = None,
        head_dim: int | None = None,
        rope_base: float | None = None,
        qkv_bias: bool | None = None,
        qk_norm: bool | None = None,
        norm_eps: float | None = None,
        tie_embeddings: bool | None = None,
        pretrained: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.kv_heads = checks.optional_integer("backbone.kv_heads", kv_heads)
        self.head_dim = checks.optional_integer("backbone.head_dim", head_dim, low=2, high=10_000)
        self.rope_base = checks.at_least("backbone.rope_base", 10_000 if rope_base is None else rope_base, 1)
        self.qkv_bias = checks.optional_flag("backbone.qkv_bias", qkv_bias)
        self.qk_norm = bool(checks.optional_flag("backbone.qk_norm", qk_norm))
        self.norm_eps = checks.number(
            "backbone.norm_eps", 1e-6 if norm_eps is None else norm_eps, positive=True
        )
        self.tie_embeddings = checks.optional_flag("backbone.tie_embeddings", tie_embeddings) is not False
        self.pretrained = pretrained

    @property
    def traits(self) -> Traits:
        traits = Traits(key_value_cache=True, output_bias=False, inner_ratio=2)
        return traits._replace(**PRETRAINED_DEFAULTS) if self.pretrained else traits

    def build(self, shape: Shape, seed: int = 0, init: str = "local") -> None:
        self.kv_heads = groups = self.kv_heads or shape.heads
        self.head_dim = width = self.head_dim or shape.dim // shape.heads
        self.qkv_bias = init == "local" if self.qkv_bias is None else self.qkv_bias
        if shape.heads % groups:
            raise FirthError(f"backbone.kv_heads={groups} must divide model.heads={shape.heads}.")
        if width % 2:
            raise FirthError(
                f"Rotary positions need heads of an even width, not {width}. Set backbone.head_dim."
            )
        norm = partial(nn.RMSNorm, eps=self.norm_eps)
        sizes, qk_norm = (shape.dim, shape.heads, groups, width), norm if self.qk_norm else nn.Identity
        self.embedding = nn.Embedding(shape.vocabulary_size, shape.dim)
        self.output_embedding = (
            None if self.tie_embeddings else nn.Embedding(shape.vocabulary_size, shape.dim)
        )
        self.query_start = nn.Parameter(torch.zeros(shape.dim))
        attentions = (RotaryAttention(*sizes, self.qkv_bias, qk_norm) for _ in range(shape.layers))
        self.layers = nn.ModuleList(self.layer_class(shape, attention, norm) for attention in attentions)
        self.final_norm, self.dropout_p = norm(shape.dim), shape.dropout
        initialise(self, seed, local=init == "local")
        for layer in self.modules():
            if isinstance(layer, RotaryAttention) and init == "local" and self.qkv_bias:
                rotary_local_start(
                    layer.query.bias.view(-1, width), layer.key.bias.view(-1, width), self.rope_base
                )
        self.prepare_to_train()

    @property
    def output_vectors(self) -> Tensor:
        return (self.output_embedding or self.embedding).weight

    def drop_readout(self) -> None:
        self.output_embedding = None

    def attention_mask(self, places: Places) -> Tensor:
        """Return true where a vector may not see a key, with the shape BQK."""
        return places.order_BK[:, None] >= places.limit_BQ[:, :, None]

    def attention_inputs(
        self, tokens: Tokens, places: Places, cache: KeyValueCache | None, dropout_p: float
    ) -> RotaryInputs:
        length, keys = tokens.ids_BT.shape[1], places.order_BK.shape[1]

        def turns_at(position_BQ: Tensor) -> Tensor:
            if tokens.backwards_B is not None:  # the distances are those of the text as it was written
                position_BQ = position_BQ * (1 - 2 * tokens.backwards_B[:, None])
            return turns(position_BQ, self.head_dim or 0, self.rope_base)

        def mask_for(part: Places) -> Mask:
            masked_BQK = self.attention_mask(part)
            if cache is not None:  # attention reaches only as far as it did in training
                own_BQ1, key_B1K = part.position_BQ[:, :, None], part.position_BK[:, None]
                masked_BQK |= (key_B1K < own_BQ1 - cache.behind) | (key_B1K > own_BQ1 + cache.ahead)
            elif part.until_BK is not None:
                masked_BQK |= part.order_BQ[:, :, None] >= part.until_BK[:, None]
            blind_B1Q1 = masked_BQK[:, None].all(3, keepdim=True)
            return Mask(~masked_BQK[:, None] | blind_B1Q1, blind_B1Q1)

        key_turn = turns_at(places.position_BK if cache is None else places.position_BQ[:, :length])
        mask = mask_for(places) if places.order_BQ.shape[1] * keys <= _PAIRS_AT_ONCE else None
        return RotaryInputs(places, turns_at(places.position_BQ), key_turn, mask_for, mask)
