"""A branch-free `torch.searchsorted(right=True)` for integers, since a CPU cannot predict a search's branches."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from firth.approximation.noise import Noise
from firth.fast.native import across_threads

_FEWEST = 4096


def count_at_most(noise: Noise, sorted_XW: Tensor, value_BK: Tensor) -> Tensor:
    """Compute `Noise.count_at_most`, for one sorted list or for one list in each row."""
    if not (value_BK.is_cpu and value_BK.numel() >= _FEWEST and sorted_XW.numel()):
        return Noise.count_at_most(noise, sorted_XW, value_BK)
    lists, values = torch.atleast_2d(sorted_XW).contiguous().numpy(), value_BK.contiguous().numpy()
    counts, each = np.zeros_like(values), sorted_XW.ndim > 1
    across_threads(lambda b: _bisect(lists[b] if each else lists, values[b], counts[b]), len(values), 100)
    return torch.from_numpy(counts)


@njit(nogil=True, cache=True)
def _bisect(lists: np.ndarray, values: np.ndarray, counts: np.ndarray) -> None:
    """Advance all the binary searches together, one step at a time, so that their memory reads overlap."""
    left = lists.shape[1]
    while left:
        half = (left + 1) // 2
        for b in range(len(values)):
            row = np.uint64(min(b, len(lists) - 1))
            for k in range(values.shape[1]):
                counts[b, k] += half * (lists[row, np.uint64(counts[b, k] + half - 1)] <= values[b, k])
        left -= half
