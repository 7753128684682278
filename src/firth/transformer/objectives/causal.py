"""Causal language modelling:

    loss = sum over t of -log p(x_t | x_<t)

The input is the text moved one place on, so the content stream at t holds x_{t-1} and predicts x_t.
"""

import numpy as np
from numpy.random import Generator

from firth.transformer.module import Transformer
from firth.transformer.text import Task, Text


class Causal(Transformer):
    """A language model that predicts each token from those before it. The arguments are those of `Transformer`."""

    true_likelihood = True

    def make_task(self, text: Text, random: Generator) -> Task:
        return self.make_gap_task(text, text.eligible_BT, random)

    def make_gap_task(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """Return the task of predicting each gap from the text on its left alone."""
        return Task(text.previous_BT, np.broadcast_to(np.arange(gap_BT.shape[1]), gap_BT.shape), gap_BT)
