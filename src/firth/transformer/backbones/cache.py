"""Transformer-XL's cache of keys and values, which works in any order.

A token's content stream sees only what came before it in the order, so its keys and values never change once it
has been fed. Each cached token keeps its position in the text, and distances come from positions.

Attention reaches only as far as it did in training: `behind` tokens to the left and `ahead` to the right. So on a
long text, the cache is Transformer-XL's memory, moving on one token at a time.

Shapes: B rows; N new tokens; Q queries; K cached tokens; R distances; H heads of width E.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from firth.transformer.backbones.attention import AttentionInputs
from firth.transformer.backbones.base import PADDING, Backbone, Cache, Queries, Tokens

_EARLIER = -1  # the place in the order of all that is in the cache
_SPARE = 64  # tokens by which the storage grows ahead
_FEW_TOKENS = 8


@contextmanager
def _without_onednn() -> Iterator[None]:
    """On a few rows, the library behind F.gelu takes longer to start than PyTorch's own code does to finish."""
    onednn: Any = torch.backends.mkldnn
    enabled, onednn.enabled = onednn.enabled, False
    try:
        yield
    finally:
        onednn.enabled = enabled


class LayerCache:
    """One layer's part. The keys of the distances are `shared` by all the caches of one decoder."""

    def __init__(self, shared: dict[int, Tensor], depth: int) -> None:
        self.shared, self.depth = shared, depth
        self.stored_BKHE: list[Tensor] = []  # the keys, and the values
        self.length = 0

    def append(self, *new_BNHE: Tensor) -> list[Tensor]:
        """Add keys and values. Returns all of them."""
        old, self.length = self.length, self.length + new_BNHE[0].shape[1]
        self.stored_BKHE = self.stored_BKHE or [x[:, :0] for x in new_BNHE]
        if (lacking := self.length - self.stored_BKHE[0].shape[1]) > 0:
            self.stored_BKHE = [F.pad(x, (0, 0, 0, 0, 0, lacking + _SPARE)) for x in self.stored_BKHE]
        for stored, new in zip(self.stored_BKHE, new_BNHE, strict=True):
            stored[:, old : self.length] = new
        return [stored[:, : self.length] for stored in self.stored_BKHE]

    def position_keys(self, project: Callable[[], Tensor]) -> Tensor:
        if self.depth not in self.shared:
            self.shared[self.depth] = project()
        return self.shared[self.depth]


class KeyValueCache(Cache):
    def __init__(
        self,
        backbone: Backbone,
        behind: int,
        ahead: int,
        sinusoid_RD: Tensor,
        position_keys: dict[int, Tensor],
        rows: int,
    ) -> None:
        super().__init__(backbone, behind, ahead, rows)
        self.sinusoid_RD, self.position_keys = sinusoid_RD, position_keys
        self.layers: dict[int, LayerCache] = {}

    def extend(self, tokens: Tokens, queries: Queries | None = None, read: bool = True) -> Tensor:
        unread_B1 = None if read or queries is not None else torch.zeros_like(tokens.ids_BT[:, :1])
        with _without_onednn() if tokens.ids_BT.numel() <= _FEW_TOKENS else nullcontext():
            return self.backbone(tokens, unread_B1, queries, cache=self)[0]

    def layer(self, depth: int) -> LayerCache:
        if depth not in self.layers:
            self.layers[depth] = LayerCache(self.position_keys, depth)
        return self.layers[depth]

    def admit(self, tokens: Tokens, position_BQ: Tensor, limit_BQ: Tensor) -> AttentionInputs:
        """Note the new tokens, whose keys and values each layer is about to add."""
        assert tokens.position_BT is not None
        self.position_BK = torch.cat([self.position_BK, tokens.position_BT], 1)
        order_BK = torch.cat([self.order_BK, tokens.order_BT], 1)
        self.order_BK = order_BK.where(order_BK == PADDING, _EARLIER)
        distance_BQK = (position_BQ + self.ahead)[:, :, None] - self.position_BK[:, None]
        reachable_BQK = distance_BQK.clamp(0, self.ahead + self.behind)
        masked_BQK = (order_BK[:, None] >= limit_BQ[:, :, None]) | (reachable_BQK != distance_BQK)
        return AttentionInputs(self.sinusoid_RD, reachable_BQK, masked_BQK, None, keys_in_a_row=False)

    def _index(self, dim: int, index: Tensor) -> None:
        self.position_BK, self.order_BK = (
            x.index_select(dim, index) for x in (self.position_BK, self.order_BK)
        )
        for layer in self.layers.values():
            layer.stored_BKHE = [stored.index_select(dim, index) for stored in layer.stored_BKHE]
            layer.length = self.order_BK.shape[1]
