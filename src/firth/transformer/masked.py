"""Masked language modelling (Devlin et al. 2019), which treats its targets as independent:

    loss = sum over the targets t of -log p(x_t | corrupted text)

In training, 80% of the targets become the mask token, 10% a random token, and 10% stay. Validation masks all.
Departure from the paper: one token in 6 is a target by default, as for XLNet, and not 15%.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from firth.approximation import Approximation
from firth.core import checks
from firth.transformer.module import Transformer
from firth.transformer.permutations import Span, Uniform
from firth.transformer.text import Task, Text


class Masked(Transformer):
    def __init__(
        self,
        approximation: Approximation | None = None,
        *,
        k: float = 6,
        spans: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(approximation, **settings)
        self.k, self.spans = checks.at_least("model.k", k, 1), checks.flag("model.spans", spans)
        self._chooser = Span(k) if spans else Uniform(k)

    def pose(self, text: Text, random: Generator) -> Task:
        task = self.pose_held_out(text, random)
        fate_BT = random.random(text.ids_BT.shape)
        other_BT = random.choice(self.vocabulary.ordinary_ids, text.ids_BT.shape)
        input_BT = np.select(
            [~task.target_BT | (fate_BT < 0.8), fate_BT < 0.9], [task.input_BT, other_BT], text.ids_BT
        )
        return Task(input_BT, task.rank_BT, task.target_BT)

    def pose_held_out(self, text: Text, random: Generator) -> Task:
        return self.pose_gaps(text, self._chooser.targets(text, random), random)

    def pose_gaps(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """All at once, each without the others."""
        return Task(np.where(gap_BT, self.vocabulary.mask, text.ids_BT), np.zeros_like(text.ids_BT), gap_BT)
