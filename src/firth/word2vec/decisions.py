"""The yes-or-no decisions that each position trains, in the form that the fused kernel reads."""

from collections.abc import Callable

import numpy as np
from numba import njit

from firth.approximation import Approximation, HierarchicalSoftmax, NegativeSampling
from firth.word2vec.splitmix import random_pair
from firth.word2vec.windows import Windows

Planner = Callable[[Windows, int], np.ndarray]


def has_planner(approximation: Approximation) -> bool:
    # A subclass may have changed the loss, which the kernel would not know.
    return type(approximation) in (NegativeSampling, HierarchicalSoftmax)


def planner(approximation: Approximation) -> Planner:
    """A function from windows and a random key to their decisions."""
    if isinstance(approximation, HierarchicalSoftmax):
        path_VL = approximation.path_VL.numpy()
        return lambda windows, _: path_VL.take(windows.centres, axis=0)
    assert isinstance(approximation, NegativeSampling)
    aliases = alias_table(approximation.noise.length_V.numpy())
    count, exclude = approximation.noise_words, approximation.exclude
    return lambda windows, key: _draw(*windows, aliases, count, exclude != "none", exclude == "window", key)


def alias_table(weight_V: np.ndarray) -> np.ndarray:
    """Walker's method. Row w holds (threshold, alias): pick a row, then w below the threshold or its alias."""
    share = (weight_V / weight_V.mean()).tolist()
    alias = list(range(len(share)))
    poor = [word for word, value in enumerate(share) if value < 1]
    rich = [word for word, value in enumerate(share) if value >= 1]
    while poor and rich:
        word, donor = poor.pop(), rich[-1]
        alias[word] = donor
        share[donor] -= 1 - share[word]
        if share[donor] < 1:
            poor.append(rich.pop())
    return np.stack([np.ceil(np.clip(share, 0, 1) * (2**32 - 1)), alias], 1).astype(np.uint32)


@njit(nogil=True, cache=True)
def _draw(
    words: np.ndarray,
    bounds: np.ndarray,
    aliases: np.ndarray,
    count: int,
    not_target: bool,
    not_window: bool,
    key: int,
) -> np.ndarray:
    """Each position's target, followed by `count` noise words."""
    decisions = np.empty((len(bounds), 1 + count), np.int32)
    draws = 0
    for p in range(len(bounds)):
        centre = bounds[p, 1]
        start, stop = (bounds[p, 0], bounds[p, 2]) if not_window else (centre, centre + not_target)
        decisions[p, 0] = 2 * words[centre]
        drawn = 0
        # Drawing again would never end if the window held the whole vocabulary.
        if stop - start < len(aliases) or _distinct(words, start, stop) < len(aliases):
            while drawn < count:
                row, chance = random_pair(key, draws)
                draws += 1
                row = row * len(aliases) >> 32
                other = np.int64(aliases[row, 1])
                word = other + (row - other) * (chance < aliases[row, 0])
                allowed = True
                for i in range(start, stop):
                    allowed &= words[i] != word
                decisions[p, 1 + drawn] = 2 * word + 1
                drawn += allowed
        for k in range(drawn, count):
            decisions[p, 1 + k] = -1
    return decisions


@njit(inline="always")
def _distinct(words: np.ndarray, start: int, stop: int) -> int:
    distinct = 0
    for i in range(start, stop):
        new = True
        for j in range(start, i):
            new &= words[i] != words[j]
        distinct += new
    return distinct
