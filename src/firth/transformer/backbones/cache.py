"""The caches that decoding uses. They work for any factorisation order.

A token's content stream sees only what came before it in the order, so its keys and values never change once it
has been fed. Each cached token keeps its position in the text, and distances come from positions.

Attention reaches only as far as it did in training: `behind` tokens to the left and `ahead` to the right. So on a
long text, the cache is Transformer-XL's memory, moving on one token at a time.

Shapes: B rows; N new tokens; K cached tokens; R distances; H heads of width E.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from firth.transformer.backbones.base import PADDING, Backbone, Queries, Tokens

Shared = dict[int, Tensor]  # each layer's keys of the distances
_EARLIER = -1  # the place in the order of all that is in the cache
_SPARE = 64  # tokens by which the storage grows ahead

# While the weights cannot change, this is a dictionary in which a kernel may keep what it derives from them.
DERIVED: ContextVar[dict[Tensor, Any] | None] = ContextVar("derived", default=None)


class Cache:
    """The tokens that decoding has fed so far, in any order of their positions.

    This base class suits any backbone: it keeps only the tokens, and feeds them all again at each step.
    """

    def __init__(self, backbone: Backbone, behind: int, ahead: int, rows: int) -> None:
        self.backbone, self.behind, self.ahead = backbone, behind, ahead
        nothing_B0 = torch.empty(rows, 0, dtype=torch.long, device=backbone.embedding.weight.device)
        self.ids_BK = self.position_BK = self.order_BK = nothing_B0

    def extend(self, tokens: Tokens, queries: Queries | None = None, read: bool = True) -> Tensor:
        """Add tokens, which come later in the order than all those in the cache.

        Return the query stream at any `queries`, or else, if `read` is true, the content stream at the new tokens.
        """
        assert tokens.position_BT is not None
        old, real = self.ids_BK.shape[1], self.order_BK[self.order_BK < PADDING]
        first = int(real.max()) + 1 if len(real) else 0
        self.ids_BK = torch.cat([self.ids_BK, tokens.ids_BT], 1)
        self.position_BK = torch.cat([self.position_BK, tokens.position_BT], 1)
        self.order_BK = torch.cat([self.order_BK, (tokens.order_BT + first).clamp(max=PADDING)], 1)
        known = Tokens(self.ids_BK, self.order_BK, position_BT=self.position_BK)
        if queries is not None:
            later_BP = (queries.order_BP + first).clamp(max=PADDING)
            return self.backbone(known, queries=Queries(queries.position_BP, later_BP))[0]
        return self.backbone(known)[0][:, old:] if read else torch.empty(0)

    def select(self, row_B: Tensor) -> None:
        """Keep these rows, each as often as it is named."""
        self._index(0, row_B)

    def forget(self, first_B1: Tensor | int, last_B1: Tensor | int) -> None:
        """Drop the tokens that no position from `first_B1` to `last_B1` can attend to."""
        near_BK = (self.position_BK >= first_B1 - self.behind) & (self.position_BK <= last_B1 + self.ahead)
        self._index(1, (near_BK & (self.order_BK < PADDING)).any(0).nonzero()[:, 0])

    def _index(self, dim: int, index: Tensor) -> None:
        """Keep some rows (dim 0) or some tokens (dim 1)."""
        self.ids_BK, self.position_BK, self.order_BK = (
            x.index_select(dim, index) for x in (self.ids_BK, self.position_BK, self.order_BK)
        )


class LayerCache:
    """One layer's keys and values. The keys of the distances are `shared` by all the caches of one decoder."""

    def __init__(self, shared: Shared, depth: int) -> None:
        self.shared, self.depth = shared, depth
        self.stored_BKHE: list[Tensor] = []  # the keys, and the values
        self.length = 0

    def append(self, *new_BNHE: Tensor) -> list[Tensor]:
        """Add new keys and values, and return all of them."""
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
    """A cache that keeps each layer's keys and values, so that a token is fed only once."""

    def __init__(self, backbone: Backbone, behind: int, ahead: int, shared: Shared, rows: int) -> None:
        super().__init__(backbone, behind, ahead, rows)
        self.position_keys = shared
        self.sinusoid_RD: Tensor | None = None
        self.layers: dict[int, LayerCache] = {}

    def extend(self, tokens: Tokens, queries: Queries | None = None, read: bool = True) -> Tensor:
        unread_B1 = None if read or queries is not None else torch.zeros_like(tokens.ids_BT[:, :1])
        return self.backbone(tokens, unread_B1, queries, cache=self)[0]

    def layer(self, depth: int) -> LayerCache:
        if depth not in self.layers:
            self.layers[depth] = LayerCache(self.position_keys, depth)
        return self.layers[depth]

    def admit(self, position_BN: Tensor, order_BN: Tensor) -> tuple[Tensor, Tensor]:
        """Record the new tokens, and return the position and the place in the order of every key."""
        self.position_BK = torch.cat([self.position_BK, position_BN], 1)
        order_BK = torch.cat([self.order_BK, order_BN], 1)
        self.order_BK = order_BK.where(order_BK == PADDING, _EARLIER)
        return self.position_BK, order_BK

    def _index(self, dim: int, index: Tensor) -> None:
        self.position_BK = self.position_BK.index_select(dim, index)
        self.order_BK = self.order_BK.index_select(dim, index)
        for layer in self.layers.values():
            layer.stored_BKHE = [stored.index_select(dim, index) for stored in layer.stored_BKHE]
            layer.length = self.order_BK.shape[1]


def cache_factory(backbone: Backbone, behind: int, ahead: int) -> Callable[[int], Cache]:
    """Return a function that makes a cache for a number of rows. It is valid until the weights change."""
    if backbone.traits.key_value_cache:
        return partial(KeyValueCache, backbone, behind, ahead, {})
    return partial(Cache, backbone, behind, ahead)
