"""Permutation language modelling (Yang et al. 2019). For an order z whose first c tokens are the context:

    loss = sum over t > c of -log p(x_{z_t} | x_{z_<t}),    p(x) = softmax of e(x) . g_{z_t}

In this formula the context is ordered among itself too (`context="ordered"`). In the authors' code its tokens
all see each other (`"bidirectional"`), which is the default.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from firth.approximation import Approximation
from firth.core import checks
from firth.core.errors import FirthError
from firth.transformer.module import Transformer
from firth.transformer.objectives.permutations import Permutation, Span, factorisation_order
from firth.transformer.text import Task, Text


class XLNet(Transformer):
    """A permutation language model, which predicts from the query stream.

    Args:
        permutation: The rule that chooses the targets and their order, by default `Span()`.
        context: "bidirectional" or "ordered", as above. It is "ordered" if every token is a target.
        approximation, settings: As for `Transformer`.
    """

    reads_queries = True

    def __init__(
        self,
        approximation: Approximation | None = None,
        permutation: Permutation | None = None,
        *,
        context: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(approximation, **settings)
        self.permutation = Span() if permutation is None else permutation
        self.true_likelihood = self.permutation.predicts_all
        default = "ordered" if self.true_likelihood else "bidirectional"
        self.context = checks.choice("model.context", context or default, ("bidirectional", "ordered"))
        self.ordered_context = self.context == "ordered"
        if self.true_likelihood and self.context != "ordered":
            raise FirthError(
                "This permutation predicts every token, and so has no context. Leave model.context out."
            )

    def make_task(self, text: Text, random: Generator) -> Task:
        target_BT = self.permutation.targets(text, random)
        key_BT = self.permutation.order(target_BT.shape, random)
        return Task(text.ids_BT, factorisation_order(key_BT, target_BT, self.ordered_context), target_BT)

    def make_gap_task(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """Return the task of predicting the gaps jointly, from left to right."""
        key_BT = np.where(gap_BT, np.arange(gap_BT.shape[1]), self.permutation.order(gap_BT.shape, random))
        return Task(text.ids_BT, factorisation_order(key_BT, gap_BT, self.ordered_context), gap_BT)

    def untrained_for(self, order: str, share: float) -> str | None:
        if reason := self.permutation.untrained_for(order, share):
            return f"This model was trained to predict {reason}. For this use, train with permutation=mixed."
        return None
