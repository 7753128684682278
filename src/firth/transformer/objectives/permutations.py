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
    predicts_all: ClassVar[bool] = False
    """Whether every token is a target, which makes the loss a true likelihood of the text."""

    @abstractmethod
    def targets(self, text: Text, random: Generator) -> np.ndarray:
        """True at each token to predict, as BT."""

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        """A number for each position, as BT. Lower ones come first."""
        return random.random(shape)

    def untrained_for(self, order: str, share: float) -> str | None:
        """What it teaches instead, if not to predict such a share of a text in a named order, or in "gaps"."""
        return None


class Uniform(Permutation):
    """The last 1 / k of a uniform order."""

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
    """Spans of n whole words, with P(n) ~ 1 / n up to 5, each at a random place in a cell of k n words.

    In the share `left_to_right` of the rows they come in the order of the text, as when gaps are filled.
    In the share `every_token` of the rows every token is a target, as when a text is scored or generated.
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
        stop_BC = (
            cell_BC.cumsum(1) - after_BC - (self.k * lead * (1 + random.random((rows, 1))) / 2).astype(int)
        )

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


class Blockwise(Span):
    """Spans as targets. Blocks of `block_size` tokens come left to right, each in a uniform order."""

    def __init__(self, k: float = 2, block_size: int = 16) -> None:
        super().__init__(k, left_to_right=0.0, every_token=0.0)
        self.block_size = checks.integer("permutation.block_size", block_size)

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        return np.arange(shape[1]) // self.block_size + random.random(shape)


class Full(Permutation):
    """Every token, in a uniform order."""

    predicts_all = True

    def targets(self, text: Text, random: Generator) -> np.ndarray:
        return text.eligible_BT


class LeftToRight(Full):
    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        return np.broadcast_to(np.arange(shape[1]), shape)

    def untrained_for(self, order: str, share: float) -> str | None:
        return None if order == "left_to_right" else "from left to right only"


class RightToLeft(Full):
    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        return np.broadcast_to(-np.arange(shape[1]), shape)

    def untrained_for(self, order: str, share: float) -> str | None:
        return None if order == "right_to_left" else "from right to left only"


class Mixed(Permutation):
    """For a model that will score and generate as well as fill. Each row draws its own task.

    Its targets are spans of one token in 6, 3 or 1.5, or else every token. Half of the rows go from left to
    right, an eighth from right to left, and the rest in a uniform order.
    """

    def targets(self, text: Text, random: Generator) -> np.ndarray:
        options = [*(Span(k, every_token=0.0).targets(text, random) for k in (6, 3, 1.5)), text.eligible_BT]
        return np.choose(random.choice(4, (len(text.ids_BT), 1), p=(0.25, 0.125, 0.125, 0.5)), options)

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        options = [np.arange(shape[1]), -np.arange(shape[1]), random.random(shape)]
        return np.choose(random.choice(3, (shape[0], 1), p=(0.5, 0.125, 0.375)), options)


def places(key_BT: np.ndarray, last_BT: np.ndarray) -> np.ndarray:
    """Each token's place, from 0, when its row is sorted by `key_BT` with the `last_BT` tokens at the end."""
    return np.lexsort((key_BT, last_BT)).argsort(1)


def factorisation_order(key_BT: np.ndarray, target_BT: np.ndarray, ordered_context: bool) -> np.ndarray:
    """The targets come after the context, one by one. The context comes one by one too, or all together at 0."""
    place_BT = places(key_BT, target_BT)
    return place_BT if ordered_context else np.maximum(place_BT + 1 - (~target_BT).sum(1, keepdims=True), 0)
