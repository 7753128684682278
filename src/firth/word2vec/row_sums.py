"""The gradient of a table at its touched rows: summed over a batch, and then over the ranks.

Shapes: a table of R rows of width D, of which U are touched.
"""

import torch
from torch import Tensor

from firth.training.ranks import Ranks


class RowSums:
    """Accumulates a table's gradient during a step. A row that is not touched costs only the reading of a byte."""

    def __init__(self, rows: int, dim: int, dtype: torch.dtype, device: torch.device) -> None:
        self.sum_RD = torch.zeros(rows, dim, dtype=dtype, device=device)
        self.touched_R = torch.zeros(rows, dtype=torch.uint8, device=device)

    def add(self, gradient: Tensor) -> None:
        if gradient.is_sparse:
            self.sum_RD.index_add_(0, gradient._indices()[0], gradient._values())
            self.touched_R.index_fill_(0, gradient._indices()[0], 1)
        else:
            self.sum_RD += gradient
            self.touched_R.fill_(1)

    def exchange(self, ranks: Ranks) -> int:
        """Add the other ranks' sums, and return the bytes that were all-reduced. It waits for a GPU."""
        if ranks.size == 1:
            return 0
        row_U = ranks.max(self.touched_R).nonzero()[:, 0]
        sum_UD = ranks.sum(self.sum_RD.index_select(0, row_U))
        self.sum_RD.index_copy_(0, row_U, sum_UD)
        return self.touched_R.nbytes + sum_UD.nbytes

    def take(self) -> Tensor:
        """Return the sums as a sparse tensor, and reset them to zero."""
        row_U = self.touched_R.nonzero()[:, 0]
        sum_UD = self.sum_RD.index_select(0, row_U)
        self.sum_RD.index_fill_(0, row_U, 0)
        self.touched_R.zero_()
        return torch.sparse_coo_tensor(
            row_U[None], sum_UD, self.sum_RD.shape, is_coalesced=True, check_invariants=False
        )
