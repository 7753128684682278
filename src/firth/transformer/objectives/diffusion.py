"""Masked diffusion (Sahoo et al. 2024). For a row of T tokens, draw k uniformly from 1 to T, and mask k tokens:

    loss = T / k times the sum over the masked t of -log p(x_t | the tokens that are not masked)

Its expectation is the NLL of the chain rule, averaged over all orders, which bounds the NLL of the text from above.
It equals the paper's loss, which has a mask rate t and the weight 1 / t. The network needs no time as an input.

Shapes: B rows of T tokens.
"""

import numpy as np
from numpy.random import Generator

from firth.transformer.likelihood import diffusion_task
from firth.transformer.module import Transformer
from firth.transformer.text import Task, Text


class Diffusion(Transformer):
    """A language model that writes a text by unmasking it. The arguments are those of `Transformer`."""

    def make_task(self, text: Text, random: Generator) -> Task:
        return diffusion_task(self, text, text.eligible_BT, random)

    def make_gap_task(self, text: Text, gap_BT: np.ndarray, random: Generator) -> Task:
        """Return the task of predicting all the gaps at once, each without seeing the others."""
        return Task(np.where(gap_BT, self.vocabulary.mask, text.ids_BT), np.zeros_like(text.ids_BT), gap_BT)
