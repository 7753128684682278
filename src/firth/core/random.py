"""Keyed randomness: a draw depends on the seed and on its purpose, and never on earlier draws."""

import hashlib
import math

import numpy as np


def key(seed: int, *purpose: int | str) -> int:
    """Return a 63-bit seed for one purpose, as in `key(seed, "noise", step)`."""
    name = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(key(seed, *purpose))


def scattered(index: int, size: int, key: int) -> int:
    """Return entry `index` of an order of range(size) in which any few neighbours are spread evenly.

    Strides of the golden ratio visit every number once. Unlike a shuffled list, they take no memory.
    """
    stride = int(size * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, size) != 1:
        stride += 1
    return (key + index * stride) % size
