"""Other choices of targets and orders than XLNet's default spans. Shapes: B rows of T tokens."""

import numpy as np
from numpy.random import Generator

from firth.core import checks
from firth.transformer.objectives.permutations import Permutation, Span, places
from firth.transformer.text import Text


class Blockwise(Span):
    """Predicts spans, in blocks that come from left to right. The order within a block is uniformly random.

    Args:
        k: One token in `k` is a target.
        block_size: The number of tokens in a block.
    """

    def __init__(self, k: float = 2, block_size: int = 16) -> None:
        super().__init__(k, left_to_right=0.0, every_token=0.0)
        self.block_size = checks.integer("permutation.block_size", block_size)

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        return np.arange(shape[1]) // self.block_size + random.random(shape)


class Full(Permutation):
    """Predicts every token, in a uniformly random order."""

    predicts_all = True

    def targets(self, text: Text, random: Generator) -> np.ndarray:
        return text.eligible_BT


class LeftToRight(Full):
    """Predicts every token, from left to right."""

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        return np.broadcast_to(np.arange(shape[1]), shape)

    def untrained_for(self, order: str, share: float) -> str | None:
        return None if order == "left_to_right" else "from left to right only"


class RightToLeft(Full):
    """Predicts every token, from right to left."""

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        return np.broadcast_to(-np.arange(shape[1]), shape)

    def untrained_for(self, order: str, share: float) -> str | None:
        return None if order == "right_to_left" else "from right to left only"


class Mixed(Permutation):
    """Draws a different task for each row, for a model that will score and generate as well as fill.

    The targets are spans that cover one token in 6, 3 or 1.5, or else every token. Half of the rows go from left to
    right, an eighth from right to left, and the rest in a uniformly random order.
    """

    def targets(self, text: Text, random: Generator) -> np.ndarray:
        options = [*(Span(k, every_token=0.0).targets(text, random) for k in (6, 3, 1.5)), text.eligible_BT]
        return np.choose(random.choice(4, (len(text.ids_BT), 1), p=(0.25, 0.125, 0.125, 0.5)), options)

    def order(self, shape: tuple[int, ...], random: Generator) -> np.ndarray:
        options = [np.arange(shape[1]), -np.arange(shape[1]), random.random(shape)]
        return np.choose(random.choice(3, (shape[0], 1), p=(0.5, 0.125, 0.375)), options)


def diffusion_targets(eligible_BT: np.ndarray, random: Generator) -> tuple[np.ndarray, np.ndarray]:
    """Choose k of each row's n eligible tokens, with k uniform from 1 to n. Return them, and the weights n / k.

    The values of k are spread evenly over the rows, which lowers the variance of a batch's loss.
    """
    rows, count_B1 = len(eligible_BT), eligible_BT.sum(1, keepdims=True)
    share_B1 = (random.random() + np.arange(rows)[:, None] / rows) % 1
    k_B1 = 1 + (share_B1 * count_B1).astype(int)
    target_BT = eligible_BT & (places(random.random(eligible_BT.shape), ~eligible_BT) < k_B1)
    return target_BT, target_BT * count_B1 / k_B1
