"""Keyed randomness: a draw depends on the seed and on its purpose, and never on earlier draws."""

import hashlib

import numpy as np


def key(seed: int, *purpose: int | str) -> int:
    """Return a 63-bit seed for one purpose, as in `key(seed, "noise", step)`."""
    name = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(key(seed, *purpose))
