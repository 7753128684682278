"""A new objective: the prefix language model (Raffel et al. 2020). For a random c:

loss = sum over t >= c of -log p(x_t | x_<t),    where the tokens before c all see each other
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from firth.approximation import Approximation
from firth.transformer import Task, Text, Transformer


class Prefix(Transformer):
    # With an empty prefix, so `firth score` and `firth generate` read from left to right.
    true_likelihood = True

    def __init__(
        self, approximation: Approximation | None = None, *, longest: float = 0.5, **settings: Any
    ) -> None:
        super().__init__(approximation, **settings)
        self.longest = longest

    def make_task(self, text: Text, random: Generator) -> Task:
        rows, length = text.ids_BT.shape
        place_T, cut_B1 = np.arange(length), random.integers(1 + int(self.longest * length), size=(rows, 1))
        # The input at t is the token before it. Tokens with one place in the order see each other.
        return Task(text.previous_BT, np.maximum(place_T, cut_B1), text.eligible_BT & (place_T >= cut_B1))

    def make_held_out_task(self, text: Text, random: Generator) -> Task:
        return self.make_gap_task(text, text.eligible_BT, random)

    def make_gap_task(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        return Task(text.previous_BT, np.broadcast_to(np.arange(gap_BT.shape[1]), gap_BT.shape), gap_BT)
