"""Causal language modelling:

    loss = sum over t of -log p(x_t | x_<t)

The input is the text moved one place on, so the content stream at t holds x_{t-1} and predicts x_t.
"""

import numpy as np
from numpy.random import Generator

from firth.transformer.module import Transformer
from firth.transformer.text import Task, Text


class Causal(Transformer):
    true_likelihood = True

    def pose(self, text: Text, random: Generator) -> Task:
        return self.pose_gaps(text, text.eligible_BT, random)

    def pose_gaps(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """From the left context alone."""
        return Task(text.previous_BT, np.broadcast_to(np.arange(gap_BT.shape[1]), gap_BT.shape), gap_BT)
