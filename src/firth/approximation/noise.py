"""The noise distribution q(w) ~ count(w) ** power, drawn on the device with no host sync."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_RESOLUTION = 1 << 48


def keyed_integers(key_B: Tensor, count: int) -> Tensor:
    """Return `count` uniform 63-bit integers for each key, on any device (SplitMix64, Steele et al. 2014)."""

    def mix(z: Tensor) -> Tensor:  # int64 wraps as uint64 does, but its shifts need a mask
        z = z * (0x9E3779B97F4A7C15 - 2**64)
        z = (z ^ (z >> 30 & 2**34 - 1)) * (0xBF58476D1CE4E5B9 - 2**64)
        z = (z ^ (z >> 27 & 2**37 - 1)) * (0x94D049BB133111EB - 2**64)
        return z ^ (z >> 31 & 2**33 - 1)

    return mix(mix(key_B)[:, None] + torch.arange(1, count + 1, device=key_B.device)) & 2**63 - 1


class Noise(nn.Module):
    """Draws noise tokens. They lie end to end on a line of integers, each as long as its probability."""

    length_V: Tensor
    end_V: Tensor

    def __init__(self, counts_V: np.ndarray, power: float) -> None:
        super().__init__()
        weight_V = (np.maximum(counts_V, 1) / max(counts_V.max(), 1)) ** power
        length_V = np.maximum(weight_V / weight_V.sum() * _RESOLUTION, 1).astype(np.int64)
        self.total = int(length_V.sum())
        self.register_buffer("length_V", torch.from_numpy(length_V), persistent=False)
        self.register_buffer("end_V", self.length_V.cumsum(0), persistent=False)

    def probabilities(self) -> Tensor:
        return self.length_V / self.total

    def draw(self, random_BK: Tensor, excluded_BW: Tensor) -> Tensor:
        """Turn each random integer into a token from q without its row's excluded tokens, or -1 if none is left.

        Nothing is rejected and drawn again: the point is drawn on a line from which the excluded tokens
        have been cut, and then moved past each cut that it reaches.
        """
        excluded_BW = excluded_BW.sort(1).values
        cut_BW = self.length_V.take(excluded_BW)
        cut_BW[:, 1:] *= excluded_BW[:, 1:] != excluded_BW[:, :-1]  # a token is cut once
        left_B1 = self.total - cut_BW.sum(1, keepdim=True)

        point_BK = random_BK % left_B1.clamp(min=1)
        cut_so_far_BW = cut_BW.cumsum(1)
        reached_BK = self.count_at_most(self.end_V.take(excluded_BW) - cut_so_far_BW, point_BK)
        point_BK += F.pad(cut_so_far_BW, (1, 0)).gather(1, reached_BK)
        return self.count_at_most(self.end_V, point_BK).masked_fill(left_B1 == 0, -1)

    def count_at_most(self, sorted_XW: Tensor, value_BK: Tensor) -> Tensor:
        """Count the entries of a sorted list that do not exceed each value. Each row may have its own list."""
        return torch.searchsorted(sorted_XW, value_BK, right=True)
