"""The binary decisions that each position trains, encoded as `kernel.py` reads them."""

from collections.abc import Callable

import numpy as np
from numba import njit

from firth.approximation import Approximation, HierarchicalSoftmax, NegativeSampling
from firth.fast.simd import unsigned
from firth.fast.word2vec.splitmix import random_pair
from firth.fast.word2vec.windows import interval_at
from firth.word2vec.windows import Windows

Planner = Callable[[Windows, int], np.ndarray]
_USES, _LAG = 5, 101  # a draw of noise serves so many positions, which lie so far apart
_SLOTS = 4096  # a power of two
_TRIES = 4  # quick draws for each noise word, before falling back to `_draw_outside`


def planner(approximation: Approximation, share_noise: bool = True) -> Planner:
    """Return a function that maps windows and a random key to their decisions."""
    if isinstance(approximation, HierarchicalSoftmax):
        path_VL = approximation.path_VL.numpy()
        return lambda windows, _: path_VL.take(windows.centres, axis=0)
    assert isinstance(approximation, NegativeSampling)
    aliases = alias_table(approximation.noise.length_V.numpy())
    edges = np.pad(approximation.noise.end_V.numpy(), (1, 0))
    not_target, not_window = approximation.exclude != "none", approximation.exclude == "window"
    settings = approximation.noise_words, not_target, not_window, share_noise
    return lambda windows, key: _draw(*windows, aliases, edges, *settings, key)


def alias_table(weight_V: np.ndarray) -> np.ndarray:
    """Build Walker's alias table. A draw picks a row, and takes the row's alias if it exceeds the threshold.

    A row holds the alias in its upper 32 bits, and the threshold in its lower ones.
    """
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
    return np.array(alias, np.int64) << 32 | np.ceil(np.clip(share, 0, 1) * (2**32 - 1)).astype(np.int64)


@njit(nogil=True, cache=True)
def _draw(
    words: np.ndarray,
    bounds: np.ndarray,
    aliases: np.ndarray,
    edges: np.ndarray,
    count: int,
    not_target: bool,
    not_window: bool,
    shared: bool,
    key: int,
) -> np.ndarray:
    """Return each position's target, followed by `count` noise words.

    If `shared`, position p reads the draws p, p + _LAG, p + 2 _LAG and so on. Its noise words are thus independent
    draws, as in the definition, but distant positions share them, so most of their rows are still in the cache.
    The few words that a window excludes are drawn again.
    """
    decisions = np.empty((len(bounds), 1 + count), np.int32)
    span = len(bounds) + _USES * _LAG
    first_K = np.arange(count) // _USES * span + np.arange(count) % _USES * _LAG
    noise = _noise(aliases, key, -(-count // _USES) * span if shared else 0)
    latest = np.full(_SLOTS, -1, np.int32)  # where in `words` a word of each slot last occurred
    draws, noted, reach = len(noise), 0, 0
    for p in range(len(bounds)):
        reach = max(reach, bounds[p, 2] - bounds[p, 1])
    for p in range(len(bounds)):
        centre = bounds[p, 1]
        start, stop = (bounds[p, 0], bounds[p, 2]) if not_window else (centre, centre + not_target)
        while noted < min(centre + reach, len(words)):
            latest[unsigned(words[unsigned(noted)] & (_SLOTS - 1))] = noted
            noted += 1
        decisions[p, 0] = 2 * words[unsigned(centre)]
        last_try = draws + _TRIES * count
        for k in range(count):
            word = np.int64(noise[unsigned(first_K[k] + p)]) if shared else -1
            while word < 0 or (
                latest[unsigned(word & (_SLOTS - 1))] >= start and _among(words, start, stop, word)
            ):
                draws += 1
                if draws > last_try:  # the window holds most of the probability, or all of it
                    high, low = random_pair(key, draws - 1)
                    word = _draw_outside(words[start:stop], edges, high << 31 ^ low)
                    break
                word = _from_aliases(aliases, key, draws - 1)
            decisions[p, unsigned(1 + k)] = 2 * word + 1
    return decisions


@njit(inline="always")
def _among(words: np.ndarray, start: int, stop: int, word: int) -> bool:
    while start < stop and words[start] != word:
        start += 1
    return start < stop


@njit(nogil=True, cache=True)
def _noise(aliases: np.ndarray, key: int, size: int) -> np.ndarray:
    """Return so many draws from the noise distribution. The loop has no branch, so it is vectorised."""
    noise = np.empty(size, np.int32)
    for at in range(size):
        noise[at] = _from_aliases(aliases, key, at)
    return noise


@njit(inline="always")
def _from_aliases(aliases: np.ndarray, key: int, counter: int) -> int:
    row, chance = random_pair(key, counter)
    row = row * len(aliases) >> 32
    entry = aliases[unsigned(row)]
    return row if chance < entry & 0xFFFFFFFF else entry >> 32


@njit(inline="always")
def _draw_outside(excluded: np.ndarray, edges: np.ndarray, random: int) -> int:
    """Draw a word that is not `excluded`, as `Noise.draw` does. Word w spans `edges[w]` to `edges[w + 1]`."""
    left, word = edges[-1], _next_above(excluded, -1)
    while word >= 0:
        left -= edges[word + 1] - edges[word]
        word = _next_above(excluded, word)
    point, word = random % max(left, 1), _next_above(excluded, -1)
    while word >= 0 and edges[word] <= point:
        point += edges[word + 1] - edges[word]
        word = _next_above(excluded, word)
    return interval_at(edges, point) if left else -1


@njit(inline="always")
def _next_above(words: np.ndarray, floor: int) -> int:
    """Return the lowest word above `floor`, or -1."""
    found = -1
    for word in words:
        if word > floor and (found < 0 or word < found):
            found = word
    return found
