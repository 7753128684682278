"""Random bits for compiled code, as a function of a key and a counter (SplitMix64, Steele et al. 2014)."""

import numpy as np
from numba import njit


@njit(inline="always")
def random_pair(key: int, counter: int) -> tuple[np.int64, np.int64]:
    """Return two independent integers, each uniform below 2 ** 32."""
    z = np.uint64(key) + np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    z ^= z >> np.uint64(31)
    return np.int64(z >> np.uint64(32)), np.int64(z & np.uint64(0xFFFFFFFF))
