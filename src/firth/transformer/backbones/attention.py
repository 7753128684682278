"""Attention with relative positions (Dai et al. 2019) and relative segments (Yang et al. 2019).

    score_ij = ((q_i + u) . k_j  +  (q_i + v) . W r(i - j)  +  (q_i + w) . s(i, j)) / sqrt(E)

r is a sinusoid of the distance, and s is one of two learned vectors: for the same segment, or for another.
A query that may see no key gives zero. Masking by a huge number would spread it over them all, its own too.

Shapes: B rows of Q queries and K keys of width D, in H heads of width E; R distances.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.kernels.linear import Linear
from firth.transformer import kernels
from firth.transformer.kernels.attention import Attend
from firth.transformer.kernels.decoding import attend_few


def sinusoids(distance_R: Tensor, dim: int) -> Tensor:
    angle = distance_R[:, None] / 10_000 ** (torch.arange(0, dim, 2).to(distance_R) / dim)
    return torch.cat([angle.sin(), angle.cos()], 1)


class AttentionInputs(NamedTuple):
    """How each query stands to each key. It is the same in every head."""

    sinusoid_RD: Tensor
    distance_BQK: Tensor  # a row of the sinusoids
    masked_BQK: Tensor
    other_segment_BQK: Tensor | None
    keys_in_a_row: bool = True  # whether the distance changes by one from key to key, which the kernel needs
    cache: Any = None  # a LayerCache with the first of the keys

    def queries(self, start: int, stop: int | None) -> "AttentionInputs":
        return self.sample(slice(None), slice(start, stop))

    def sample(self, rows: slice, queries: slice) -> "AttentionInputs":
        other_BQK = self.other_segment_BQK
        return self._replace(
            distance_BQK=self.distance_BQK[rows, queries],
            masked_BQK=self.masked_BQK[rows, queries],
            other_segment_BQK=None if other_BQK is None else other_BQK[rows, queries],
        )


class RelativeAttention(nn.Module):
    kernel_agrees = False
    """Whether the CPU kernel has been found to compute what `attend` does."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (dim // heads) ** -0.5
        self.query, self.key, self.value, self.position, self.output = (
            Linear(dim, dim, False) for _ in range(5)
        )
        self.content_bias, self.position_bias, self.segment_bias = (
            nn.Parameter(torch.zeros(heads, dim // heads)) for _ in range(3)
        )
        self.segments = nn.Parameter(torch.zeros(2, heads, dim // heads))

    @torch.no_grad()
    def look_at_neighbours(self, height: float = 10.0) -> None:
        """Give the heads a peak of that height in their scores, at the distances 1, -1, 2, -2, ...

        All queries start as one vector, and with even attention they learn nothing of their place. A small XLNet
        can then stay at the unigram loss for a whole run. Here W passes the fastest sinusoids on, and v is their
        value at the head's own distance o, so that v . W r(d) is a sum of cos(f (d - o)).
        """
        (heads, width), dim = self.position_bias.shape, self.position.in_features
        head_H, part_E = torch.arange(heads), torch.arange(width)
        fastest_E = part_E // 2 + part_E % 2 * (dim // 2)
        self.position.weight.view(heads, width, dim)[:, part_E, fastest_E] += 1
        distance_H = (head_H // 2 + 1.0) * (1 - 2 * (head_H % 2))
        self.position_bias.add_(sinusoids(distance_H, dim)[:, fastest_E] * height / (width / 2 * self.scale))

    def forward(
        self, query_BQD: Tensor, content_BKD: Tensor, inputs: AttentionInputs, dropout_p: float
    ) -> Tensor:
        q_BQHE, segment_BQH = self._split(self.query(query_BQD)), query_BQD.new_empty(0, 0, 0)
        if inputs.other_segment_BQK is not None:
            # A softmax ignores what all of a query's scores share, so only the difference matters.
            difference_HE = (self.segments[1] - self.segments[0]) * self.scale
            segment_BQH = ((q_BQHE + self.segment_bias) * difference_HE).sum(3)
        k_BKHE, v_BKHE = self._split(self.key(content_BKD)), self._split(self.value(content_BKD))

        def position_keys() -> Tensor:  # once, for all the rows
            return self._split(self.position(inputs.sinusoid_RD))

        method: Callable[..., Tensor] = attend
        if (cache := inputs.cache) is None:
            r_RHE = position_keys()
            if inputs.keys_in_a_row and kernels.may_replace(self, q_BQHE):
                method = Attend.apply
        else:
            (k_BKHE, v_BKHE), r_RHE = cache.append(k_BKHE, v_BKHE), cache.position_keys(position_keys)
            method = partial(attend_few, attend)
        bias_2HE = torch.stack([self.content_bias, self.position_bias])
        seen_BQHE = method(inputs, dropout_p, q_BQHE, k_BKHE, v_BKHE, r_RHE, bias_2HE, segment_BQH)
        return self.output(seen_BQHE.flatten(2))

    def _split(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:-1], self.heads, x.shape[-1] // self.heads)


def attend(
    inputs: AttentionInputs,
    dropout_p: float,
    q_BQHE: Tensor,
    k_BKHE: Tensor,
    v_BKHE: Tensor,
    r_RHE: Tensor,
    bias_2HE: Tensor,
    segment_BQH: Tensor,
) -> Tensor:
    q_HBQE, k_HBKE, v_HBKE, r_HRE = (x.movedim(-2, 0) for x in (q_BQHE, k_BKHE, v_BKHE, r_RHE))
    biased_2HBQE = (q_HBQE + bias_2HE[:, :, None, None].to(q_HBQE.dtype)) * q_HBQE.shape[3] ** -0.5
    content_HBQE, position_HBQE = biased_2HBQE.unbind()
    by_distance_HBQR = (position_HBQE.flatten(1, 2) @ r_HRE.mT).unflatten(1, q_HBQE.shape[1:3])
    rest_HBQK = _gather(by_distance_HBQR, inputs.distance_BQK)  # all of the score but its content term
    if inputs.other_segment_BQK is not None:
        rest_HBQK.addcmul_(segment_BQH.movedim(2, 0)[..., None].to(rest_HBQK.dtype), inputs.other_segment_BQK)
    blind_BQ1 = inputs.masked_BQK.all(2, keepdim=True)  # a softmax needs some key to be finite
    rest_HBQK.masked_fill_(inputs.masked_BQK & ~blind_BQ1, -torch.inf)
    seen_HBQE = F.scaled_dot_product_attention(content_HBQE, k_HBKE, v_HBKE, rest_HBQK, dropout_p, scale=1)
    return seen_HBQE.masked_fill(blind_BQ1, 0).movedim(0, 2)


def _gather(source: Tensor, index: Tensor) -> Tensor:
    """On the last axis."""
    if source.requires_grad:
        return _Gather.apply(source, index)
    return source.gather(-1, index.expand(*source.shape[:-1], -1))


class _Gather(torch.autograd.Function):
    """PyTorch's `gather` keeps its whole input for the backward pass, only to read its shape."""

    @staticmethod
    def forward(context: Any, source: Tensor, index: Tensor) -> Tensor:
        context.save_for_backward(index)
        context.shape = source.shape
        return _gather(source.detach(), index)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        index = context.saved_tensors[0].expand_as(gradient)
        return gradient.new_zeros(context.shape).scatter_add_(-1, index, gradient), None
