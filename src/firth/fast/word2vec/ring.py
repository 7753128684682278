"""Subwords in the fused kernel: the vectors of the words around a position, in a small ring of slots.

As a word comes into reach, the mean of its rows goes into a slot. The kernel trains the slot, and as the word goes
out of reach, the slot's change is added to each of its rows. So the rows are visited once for each token, and not
once for each pair. All of a word's places in reach share one slot, or their changes would add up and overshoot.

The first half of `ring` holds the slots, and the second their values as they came.
"""

import numpy as np
from numba import njit

from firth.fast.simd import LANES, load, prefetch, store, zeros


@njit(inline="always")
def enter(
    table: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    words: np.ndarray,
    place: int,
    oldest: int,
    ring: np.ndarray,
    slots: np.ndarray,
    tile: tuple[int, ...],
    width: int,
) -> None:
    """The word at `place` joins those from `oldest` on. `slots` says which slot each place uses."""
    word, mask, half = words[place], len(slots) - 1, len(slots) * width
    slots[place & mask] = place & mask
    for other in range(oldest, place):
        if words[other] == word:
            leave(table, starts, rows, words, other, ring, slots, tile, width)
            slots[other & mask] = place & mask
    first, stop, following = starts[word], starts[word + 1], words[min(place + 1, len(words) - 1)]
    for t in range(0, width, LANES * len(tile)):
        vector = zeros(tile)
        for at in range(first, stop):
            vector = vector + load(table, rows[np.uint64(at)] * width + t, tile)
        vector = vector * (1 / (stop - first))
        store(ring, (place & mask) * width + t, vector)
        store(ring, half + (place & mask) * width + t, vector)
        for at in range(starts[following], starts[following + 1]):
            prefetch(table, rows[np.uint64(at)] * width + t, tile)


@njit(inline="always")
def leave(
    table: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    words: np.ndarray,
    place: int,
    ring: np.ndarray,
    slots: np.ndarray,
    tile: tuple[int, ...],
    width: int,
) -> None:
    """Unless a later place has taken its word over."""
    word, slot, half = words[place], place & (len(slots) - 1), len(slots) * width
    for t in range(0, width if slots[slot] == slot else 0, LANES * len(tile)):
        change = load(ring, slot * width + t, tile) - load(ring, half + slot * width + t, tile)
        for at in range(starts[word], starts[word + 1]):
            row = rows[np.uint64(at)] * width + t
            store(table, row, load(table, row, tile) + change)
