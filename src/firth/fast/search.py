"""`torch.searchsorted` with `right=True`, for integers. On a CPU, its branches cannot be predicted."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from firth.approximation.noise import Noise
from firth.fast.native import across_threads

_FEWEST = 4096


def count_at_most(noise: Noise, sorted_XW: Tensor, value_BK: Tensor) -> Tensor:
    """For each value, how many of a sorted list are no greater. There is one list, or one for each row."""
    if not (value_BK.is_cpu and value_BK.numel() >= _FEWEST and sorted_XW.numel()):
        return Noise.count_at_most(noise, sorted_XW, value_BK)
    lists, values = torch.atleast_2d(sorted_XW).contiguous().numpy(), value_BK.contiguous().numpy()
    counts, each = np.zeros_like(values), sorted_XW.ndim > 1
    across_threads(
        lambda part: _bisect(lists[part] if each else lists, values[part], counts[part]), len(values), 100
    )
    return torch.from_numpy(counts)


@njit(nogil=True, cache=True)
def _bisect(lists: np.ndarray, values: np.ndarray, counts: np.ndarray) -> None:
    """All the searches take each step together, so that their reads overlap."""
    left = lists.shape[1]
    while left:
        half = (left + 1) // 2
        for b in range(len(values)):
            row = np.uint64(min(b, len(lists) - 1))
            for k in range(values.shape[1]):
                counts[b, k] += half * (lists[row, np.uint64(counts[b, k] + half - 1)] <= values[b, k])
        left -= half
