"""Masked and permuted language modelling (Song et al. 2020): XLNet's loss, where every prediction knows the layout.

A mask token holds each target's place in the text, and is part of the context. The target's own token is one more
column, at the same position. So the context sees every mask, and a target sees the masks of the later targets.

Shapes: B rows of T tokens, with at most P targets in a row.
"""

from typing import Any

import numpy as np

from firth.approximation import Approximation
from firth.core.errors import FirthError
from firth.transformer.backbones.base import NEVER, PADDING
from firth.transformer.objectives.permutations import Permutation
from firth.transformer.objectives.xlnet import XLNet
from firth.transformer.text import Columns


class MPNet(XLNet):
    """XLNet's objective, with a mask token in each target's place. The arguments are those of `XLNet`."""

    def __init__(
        self,
        approximation: Approximation | None = None,
        permutation: Permutation | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(approximation, permutation, **settings)
        if self.ordered_context and not self.true_likelihood:
            raise FirthError("MPNet's context tokens all see each other. Leave model.context out.")
        self.ordered_context = False

    def lay_out(
        self, columns: Columns, target_BT: np.ndarray, read_BP: np.ndarray, context_T: np.ndarray
    ) -> Columns:
        def with_targets(in_text_BT: np.ndarray, of_target_BT: Any) -> np.ndarray:
            extra_BP = np.take_along_axis(np.broadcast_to(of_target_BT, target_BT.shape), read_BP, 1)
            return np.concatenate([in_text_BT, extra_BP], 1)

        ids_BT, order_BT, segment_BT = columns.ids_BT, columns.order_BT, columns.segment_BT
        position_BT = np.broadcast_to(np.arange(ids_BT.shape[1]), ids_BT.shape)
        return Columns(
            with_targets(np.where(target_BT, self.vocabulary.mask, ids_BT), ids_BT),
            with_targets(np.where(target_BT, context_T, order_BT), np.where(target_BT, order_BT, PADDING)),
            None if segment_BT is None else with_targets(segment_BT, segment_BT),
            columns.backwards_B,
            with_targets(position_BT, position_BT),
            with_targets(np.where(target_BT, order_BT, NEVER), NEVER),
        )
