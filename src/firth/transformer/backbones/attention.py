"""Attention with relative positions (Dai et al. 2019) and relative segments (Yang et al. 2019).

    score_ij = ((q_i + u) . k_j  +  (q_i + v) . W r(i - j)  +  (q_i + w) . s(i, j)) / sqrt(E)

r is a sinusoid of the distance, and s is one of two learned vectors: for the same segment, or for another.
A query that may see no key returns zero. A large negative mask would make it attend to every key, its own too.

Shapes: B rows of Q queries and K keys of width D, in H heads of width E; R distances.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

if TYPE_CHECKING:
    from firth.transformer.backbones.cache import LayerCache
    from firth.transformer.backbones.streams import Places


def sinusoids(distance_R: Tensor, dim: int) -> Tensor:
    """Return r for each distance, with the shape RD."""
    angle = distance_R[:, None] / 10_000 ** (torch.arange(0, dim, 2).to(distance_R) / dim)
    return torch.cat([angle.sin(), angle.cos()], 1)


class AttentionInputs(NamedTuple):
    """The relation of each query to each key, which is the same in every head."""

    sinusoid_RD: Tensor
    distance_BQK: Tensor  # an index into the sinusoids
    masked_BQK: Tensor  # true where the query may not see the key
    other_segment_BQK: Tensor | None
    cache: "LayerCache | None" = None  # holds the earlier keys and values during decoding
    places: "Places | None" = None  # the positions of the queries and the keys, for a layer of your own

    def queries(self, start: int, stop: int | None) -> "AttentionInputs":
        """Return the inputs for a range of the queries."""
        pairs: list[Any] = [x if x is None else x[:, start:stop] for x in self[1:4]]
        places = self.places and self.places.queries(start, stop)
        return AttentionInputs(self.sinusoid_RD, pairs[0], pairs[1], pairs[2], self.cache, places)


class RelativeAttention(nn.Module):
    """Multi-head attention with the scores above."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.position, self.output = (
            nn.Linear(dim, dim, bias=False) for _ in range(5)
        )
        self.content_bias, self.position_bias, self.segment_bias = (
            nn.Parameter(torch.zeros(heads, dim // heads)) for _ in range(3)
        )
        self.segments = nn.Parameter(torch.zeros(2, heads, dim // heads))

    def forward(
        self, query_BQD: Tensor, content_BKD: Tensor, inputs: AttentionInputs, dropout_p: float
    ) -> Tensor:
        q_BQHE, segment_BQH = self._split(self.query(query_BQD)), query_BQD.new_empty(0, 0, 0)
        if inputs.other_segment_BQK is not None:
            # A softmax ignores what all of a query's scores share, so only the difference matters.
            difference_HE = (self.segments[1] - self.segments[0]) * q_BQHE.shape[3] ** -0.5
            segment_BQH = ((q_BQHE + self.segment_bias) * difference_HE).sum(3)
        k_BKHE, v_BKHE = self._split(self.key(content_BKD)), self._split(self.value(content_BKD))

        def position_keys() -> Tensor:
            return self._split(self.position(inputs.sinusoid_RD))

        if (cache := inputs.cache) is not None:
            k_BKHE, v_BKHE = cache.append(k_BKHE, v_BKHE)
        r_RHE = position_keys() if cache is None else cache.position_keys(position_keys)
        seen_BQHE = self.attend(inputs, dropout_p, q_BQHE, k_BKHE, v_BKHE, r_RHE, segment_BQH)
        return self.output(seen_BQHE.flatten(2))

    def attend(
        self,
        inputs: AttentionInputs,
        dropout_p: float,
        q_BQHE: Tensor,
        k_BKHE: Tensor,
        v_BKHE: Tensor,
        r_RHE: Tensor,
        segment_BQH: Tensor,
    ) -> Tensor:
        """Return the mean of the values, weighted by the softmax of the scores, with the shape BQHE."""
        q_HBQE, k_HBKE, v_HBKE, r_HRE = (x.movedim(-2, 0) for x in (q_BQHE, k_BKHE, v_BKHE, r_RHE))
        content_HBQE, position_HBQE = (
            (q_HBQE + bias_HE[:, None, None].to(q_HBQE.dtype)) * q_HBQE.shape[3] ** -0.5
            for bias_HE in (self.content_bias, self.position_bias)
        )
        by_distance_HBQR = (position_HBQE.flatten(1, 2) @ r_HRE.mT).unflatten(1, q_HBQE.shape[1:3])
        rest_HBQK = self.at_distances(by_distance_HBQR, inputs.distance_BQK)  # all but the content term
        if inputs.other_segment_BQK is not None:
            rest_HBQK.addcmul_(
                segment_BQH.movedim(2, 0)[..., None].to(rest_HBQK.dtype), inputs.other_segment_BQK
            )
        blind_BQ1 = inputs.masked_BQK.all(2, keepdim=True)  # a softmax needs at least one finite score
        rest_HBQK.masked_fill_(inputs.masked_BQK & ~blind_BQ1, -torch.inf)
        seen_HBQE = F.scaled_dot_product_attention(
            content_HBQE, k_HBKE, v_HBKE, rest_HBQK, dropout_p, scale=1
        )
        return seen_HBQE.masked_fill(blind_BQ1, 0).movedim(0, 2)

    def at_distances(self, score_HBQR: Tensor, distance_BQK: Tensor) -> Tensor:
        """Return the score of each key's distance, with the shape HBQK."""
        return score_HBQR.gather(3, distance_BQK.expand(*score_HBQR.shape[:3], -1))

    def _split(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:-1], self.heads, x.shape[-1] // self.heads)
