"""Which tokens XLNet predicts, and in what order. An order changes the attention mask, never the input.

All rows are drawn at once, with no loop in Python. Shapes: B rows of T tokens; C cells.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.random import Generator

from firth.config.settings import Configurable
from firth.core import checks
from firth.transformer.text import Text

_LONGEST_SPAN = 5


class Permutation(Configurable, ABC):
    """The base class of the rules that choose the targets and their order. A subclass implements `targets`."""

    predicts_all: ClassVar[bool] = False  # whether every token is a target, so that the loss is a likelihood

    @abstractmethod
    def targets(self, text: Text, random: Generator) -> np.ndarray:
        """Return true at each token to predict, with the shape BT."""

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        """Return a sort key for each position, with the shape BT. Positions with lower keys come first."""
        return random.random(shape)

    def untrained_for(self, order: str, share: float) -> str | None:
        """Say what this rule teaches, if not to predict this share of a text in a named order, or in "gaps"."""
        return None


class Uniform(Permutation):
    """Predicts the last tokens of a uniformly random order.

    Args:
        k: One token in `k` is a target.
    """

    def __init__(self, k: float = 2) -> None:
        self.k = checks.at_least("permutation.k", k, 1)

    def targets(self, text: Text, random: Generator) -> np.ndarray:
        place_BT = places(random.random(text.ids_BT.shape), ~text.eligible_BT)
        # Rounding at random keeps the share exact, however short the rows.
        count_B1 = text.eligible_BT.sum(1, keepdims=True) / self.k + random.random((len(place_BT), 1))
        return place_BT < count_B1.astype(int)

    def untrained_for(self, order: str, share: float) -> str | None:
        most = min(2 / self.k, (1 + 1 / self.k) / 2)  # twice the targets, or half the context
        return f"one token in {self.k:g}, and is asked for far more" if share > most else None


class Span(Uniform):
    """Predicts spans of n whole words, with P(n) ~ 1 / n up to 5. Each lies at random in a cell of k n words.

    Args:
        k: One token in `k` is a target.
        left_to_right: The share of the rows whose targets come in the order of the text, as when gaps are filled.
        every_token: The share of the rows in which every token is a target, as when a text is scored or generated.
    """

    def __init__(self, k: float = 2, left_to_right: float = 0.75, every_token: float = 0.5) -> None:
        super().__init__(k)
        self.left_to_right = checks.share("permutation.left_to_right", left_to_right)
        self.every_token = checks.share("permutation.every_token", every_token)

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        key_BT = super().order(shape, random)
        if not self.left_to_right:
            return key_BT
        return np.where(random.random((shape[0], 1)) < self.left_to_right, np.arange(shape[1]), key_BT)

    def targets(self, text: Text, random: Generator) -> np.ndarray:
        rows, length = text.ids_BT.shape
        lead = 3 * _LONGEST_SPAN  # cells begin before the row, so that its first words are like any others
        shape = (rows, int(length / self.k) + 2 * lead)
        weight = 1 / np.arange(1, _LONGEST_SPAN + 1)
        span_BC = 1 + random.choice(_LONGEST_SPAN, shape, p=weight / weight.sum())
        cell_BC = (self.k * span_BC + random.random(shape)).astype(int)
        # A word of context before each span keeps it apart from the last.
        after_BC = (random.random(shape) * (cell_BC - span_BC)).astype(int)
        start_B1 = (self.k * lead * (1 + random.random((rows, 1))) / 2).astype(int)
        stop_BC = cell_BC.cumsum(1) - after_BC - start_B1

        change_BT = np.zeros((rows, length + 2), int)  # by word, and a row has no more words than tokens
        for edge_BC, change in ((stop_BC - span_BC, 1), (stop_BC, -1)):
            np.add.at(change_BT, (np.arange(rows)[:, None], edge_BC.clip(0, length + 1)), change)
        in_span_BT = np.take_along_axis(change_BT.cumsum(1), text.starts_word_BT.cumsum(1), 1) > 0
        if self.every_token:
            in_span_BT |= random.random((rows, 1)) < self.every_token
        return in_span_BT & text.eligible_BT

    def untrained_for(self, order: str, share: float) -> str | None:
        if not self.every_token:
            return super().untrained_for(order, share)
        is_trained = order in ("left_to_right", "gaps") or self.left_to_right < 1
        return None if is_trained else "from left to right only"


def places(key_BT: np.ndarray, last_BT: np.ndarray) -> np.ndarray:
    """Return each token's place when its row is sorted by `key_BT`, with the `last_BT` tokens at the end."""
    return np.lexsort((key_BT, last_BT)).argsort(1)


def factorisation_order(key_BT: np.ndarray, target_BT: np.ndarray, ordered_context: bool) -> np.ndarray:
    """Return each token's place in the order. The context comes first: one by one, or all together at place 0."""
    place_BT = places(key_BT, target_BT)
    return place_BT if ordered_context else np.maximum(place_BT + 1 - (~target_BT).sum(1, keepdims=True), 0)
