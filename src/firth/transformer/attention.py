"""Attention with relative positions (Dai et al. 2019) and relative segments (Yang et al. 2019).

    score_ij = ((q_i + u) . k_j  +  (q_i + v) . W r(i - j)  +  (q_i + w) . s(i, j)) / sqrt(E)

r is a sinusoid of the distance, and s is one of two learned vectors: for the same segment, or for another.
A query that may see no key gives zero. Masking by a huge number would spread it over them all, its own too.

Shapes: B rows of Q queries and K keys of width D, in H heads of width E; R distances.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.transformer.dropout import dropout


class Sight(NamedTuple):
    """How each query stands to each key. It is the same in every layer and head."""

    sinusoid_RD: Tensor
    distance_BQK: Tensor  # a row of the sinusoids
    mask_BQK: Tensor  # to add to the scores: 0, or minus infinity
    sees_any_BQ1: Tensor
    other_segment_BQK: Tensor | None

    def queries(self, start: int, stop: int | None) -> "Sight":
        parts: list[Any] = [None if part is None else part[:, start:stop] for part in self[1:]]
        return Sight(self.sinusoid_RD, *parts)


class RelativeAttention(nn.Module):
    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, (dim // heads) ** -0.5
        self.query, self.key, self.value, self.position, self.output = (
            nn.Linear(dim, dim, False) for _ in range(5)
        )
        self.content_bias, self.position_bias, self.segment_bias = (
            nn.Parameter(torch.zeros(heads, dim // heads)) for _ in range(3)
        )
        self.segments = nn.Parameter(torch.zeros(2, heads, dim // heads))

    def forward(self, query_BQD: Tensor, content_BKD: Tensor, sight: Sight, rate: float) -> Tensor:
        q_BQHE = self._split(self.query(query_BQD))
        inputs = [
            (q_BQHE + self.content_bias.to(q_BQHE.dtype)) * self.scale,
            (q_BQHE + self.position_bias.to(q_BQHE.dtype)) * self.scale,
            self._split(self.key(content_BKD)),
            self._split(self.value(content_BKD)),
            self._split(self.position(sight.sinusoid_RD)),  # once, for all the rows
        ]
        if sight.other_segment_BQK is not None:
            # A softmax ignores what all of a query's scores share, so only the difference matters.
            difference_HE = (self.segments[1] - self.segments[0]) * self.scale
            inputs.append(
                ((q_BQHE + self.segment_bias) * difference_HE).sum(3, keepdim=True).to(q_BQHE.dtype)
            )
        attend = attend_by_head if q_BQHE.device.type == "cpu" else attend_with_sdpa
        return self.output(attend(sight, rate, *inputs).flatten(2) * sight.sees_any_BQ1)

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1))


def attend_by_head(sight: Sight, rate: float, *inputs: Tensor) -> Tensor:
    """For a CPU, where one head's scores stay in the cache, and SDPA is slow given a bias that needs a gradient."""
    heads = []
    for content_BQE, position_BQE, k_BKE, v_BKE, r_RE, *segment in zip(
        *(x.unbind(-2) for x in inputs), strict=True
    ):
        score_BQK = _bias(sight, position_BQE @ r_RE.T, *segment).baddbmm_(content_BQE, k_BKE.mT)
        heads.append(dropout(score_BQK.softmax(-1), rate) @ v_BKE)
    return torch.stack(heads, 2)


def attend_with_sdpa(sight: Sight, rate: float, *inputs: Tensor) -> Tensor:
    content_HBQE, position_HBQE, k_HBKE, v_HBKE, r_HRE, *segment = (x.movedim(-2, 0) for x in inputs)
    by_distance_HBQR = (position_HBQE.flatten(1, 2) @ r_HRE.mT).unflatten(1, position_HBQE.shape[1:3])
    bias_HBQK = _bias(sight, by_distance_HBQR, *segment)
    return F.scaled_dot_product_attention(content_HBQE, k_HBKE, v_HBKE, bias_HBQK, rate, scale=1).movedim(
        0, 2
    )


def _bias(sight: Sight, by_distance_BQR: Tensor, segment_BQ1: Tensor | None = None) -> Tensor:
    """All of the score but its content term."""
    bias_BQK = _Gather.apply(by_distance_BQR, sight.distance_BQK).add_(sight.mask_BQK)
    return bias_BQK if segment_BQ1 is None else bias_BQK.addcmul_(segment_BQ1, sight.other_segment_BQK)


class _Gather(torch.autograd.Function):
    """`gather` on the last axis. PyTorch's keeps its whole input for the backward pass, only to read its shape."""

    @staticmethod
    def forward(context: Any, source: Tensor, index: Tensor) -> Tensor:
        context.save_for_backward(index)
        context.shape = source.shape
        return source.gather(-1, index.expand(*source.shape[:-1], -1))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        index = context.saved_tensors[0].expand_as(gradient)
        return gradient.new_zeros(context.shape).scatter_add_(-1, index, gradient), None
