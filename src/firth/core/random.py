"""Keyed randomness: a draw depends on what it is for, never on the draws that came before it."""

import hashlib

import numpy as np


def key(seed: int, *purpose: int | str) -> int:
    """A 63-bit seed for one purpose, such as `key(seed, "noise", step)`."""
    name = "/".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1


def generator(seed: int, *purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(key(seed, *purpose))
