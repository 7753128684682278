"""Subwords in the fused kernel: a ring buffer of the vectors of the words around the current position.

When a word comes within reach of the window, the mean of its rows is put in a slot, which the kernel then trains.
When the word goes out of reach, the slot's change is added to each of its rows. The rows are thus visited once per
token instead of once per pair. Repeats of a word share one slot, or their changes would add up and overshoot.

The first half of `ring` holds the slots, and the second half holds their initial values.
"""

import numpy as np
from numba import njit

from firth.fast.simd import LANES, load, prefetch, store, zeros


@njit(forceinline=True, _nrt=False)
def advance(
    table: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    words: np.ndarray,
    centre: int,
    reach: int,
    oldest: int,
    newest: int,
    ring: np.ndarray,
    slots: np.ndarray,
    tile: tuple[int, ...],
    width: int,
) -> tuple[int, int]:
    """Move the ring, which holds the places from `oldest` up to `newest`, to a centre. Return its new ends."""
    for place in range(oldest, min(centre - reach, newest)):
        leave(table, starts, rows, words, place, ring, slots, tile, width)
    oldest, stop = max(oldest, centre - reach), min(centre + reach + 1, len(words))
    for place in range(max(newest, oldest), stop):
        enter(table, starts, rows, words, place, oldest, ring, slots, tile, width)
    return oldest, stop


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
    """Add the word at `place` to the ring, which starts at `oldest`. `slots` maps each place to its slot."""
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
    """Add the change in the slot of `place` to its word's rows, unless a later repeat has taken the word over."""
    word, slot, half = words[place], place & (len(slots) - 1), len(slots) * width
    for t in range(0, width if slots[slot] == slot else 0, LANES * len(tile)):
        change = load(ring, slot * width + t, tile) - load(ring, half + slot * width + t, tile)
        for at in range(starts[word], starts[word + 1]):
            row = rows[np.uint64(at)] * width + t
            store(table, row, load(table, row, tile) + change)
