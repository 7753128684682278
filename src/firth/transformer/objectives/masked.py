"""Masked language modelling (Devlin et al. 2019), which treats its targets as independent:

    loss = sum over the targets t of -log p(x_t | corrupted text)

In training, 80% of the targets become the mask token, 10% a random token, and 10% stay. Validation masks all.
Departure from the paper: one token in `k` is a target, as for XLNet, and not 15%.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from firth.approximation import Approximation
from firth.core import checks
from firth.training.records import Sums
from firth.transformer.held_out import HeldOut
from firth.transformer.likelihood import nll_at
from firth.transformer.module import Transformer
from firth.transformer.objectives.permutations import Span, Uniform
from firth.transformer.text import Task, Text


class Masked(Transformer):
    """A language model that predicts masked tokens from the text on both sides.

    Args:
        k: One token in `k` is a target.
        spans: Whether the targets are spans of whole words, as for XLNet, and not single tokens.
        sequential: Whether validation also unmasks the gaps one at a time, for `val/sequential_gap_nll`.
        approximation, settings: As for `Transformer`.
    """

    def __init__(
        self,
        approximation: Approximation | None = None,
        *,
        k: float = 3,
        spans: bool = False,
        sequential: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(approximation, **settings)
        self.k, self.spans = checks.at_least("model.k", k, 1), checks.flag("model.spans", spans)
        self.sequential = checks.flag("model.sequential", sequential)
        self._chooser = Span(k, left_to_right=0.0, every_token=0.0) if spans else Uniform(k)

    def make_task(self, text: Text, random: Generator) -> Task:
        task = self.make_held_out_task(text, random)
        fate_BT = random.random(text.ids_BT.shape)
        other_BT = random.choice(self.vocabulary.ordinary_ids, text.ids_BT.shape)
        input_BT = np.select(
            [~task.target_BT | (fate_BT < 0.8), fate_BT < 0.9], [task.input_BT, other_BT], text.ids_BT
        )
        return Task(input_BT, task.order_BT, task.target_BT)

    def make_held_out_task(self, text: Text, random: Generator) -> Task:
        return self.make_gap_task(text, self._chooser.targets(text, random), random)

    def make_gap_task(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """Return the task of predicting all the gaps at once, each without seeing the others."""
        return Task(np.where(gap_BT, self.vocabulary.mask, text.ids_BT), np.zeros_like(text.ids_BT), gap_BT)

    def untrained_for(self, order: str, share: float) -> str | None:
        if reason := self._chooser.untrained_for(order, share):
            return f"This model was trained to predict {reason}. A lower model.k suits this use."
        return None

    def evaluate(self, batch: HeldOut) -> Sums:
        return super().evaluate(batch) | (self.unmask_in_turn(batch) if self.sequential else {})

    def unmask_in_turn(self, batch: HeldOut) -> dict[str, tuple[float, int]]:
        """Return the joint NLL of the gaps, by the chain rule from left to right. Each token takes one pass."""
        nlls, memory, unused = [], None, np.random.default_rng(0)
        for text, gap_BT in batch.windows(self.seq_len):
            turn_BT, nll_BT = gap_BT.cumsum(1) * gap_BT, np.zeros(gap_BT.shape)
            for turn in range(1, turn_BT.max() + 1):
                task = replace(self.make_gap_task(text, turn_BT >= turn, unused), target_BT=turn_BT == turn)
                nll_BT += nll_at(self, self.encode(text, task, memory)[0], text, task.target_BT)
            nlls.append(nll_BT)
            if self.mem_len:  # the same as when they are predicted all at once
                _, memory = self.encode(text, self.make_gap_task(text, gap_BT, unused), memory)
        return batch.by_gap_length(np.concatenate(nlls, 1), "sequential_gap_nll")
