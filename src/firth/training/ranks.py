"""The processes that train one model together. Every exchange here is one that NCCL supports."""

from typing import NamedTuple

import torch
from lightning import Trainer
from torch import Tensor, distributed


class Ranks(NamedTuple):
    """This process's rank, and the number of ranks. A single process exchanges nothing."""

    rank: int = 0
    size: int = 1

    @classmethod
    def of(cls, trainer: Trainer | None) -> "Ranks":
        return cls(trainer.global_rank, trainer.world_size) if trainer else cls()

    def share(self, items: int) -> slice:
        """Return this rank's part of some items. The parts differ in length by at most one."""
        return slice(self.rank * items // self.size, (self.rank + 1) * items // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """Sum a tensor over the ranks, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor)
        return tensor

    def max(self, tensor: Tensor) -> Tensor:
        """Take the maximum of a tensor over the ranks, in place."""
        if self.size > 1:
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor

    def join(self, part: Tensor, items: int, dim: int = 0) -> Tensor:
        """Concatenate the ranks' shares on the CPU of rank 0. The other ranks get their own part back."""
        if self.size == 1:
            return part
        parts = []
        for rank in range(self.size):
            rows, shape = Ranks(rank, self.size).share(items), list(part.shape)
            shape[dim] = rows.stop - rows.start
            sent = part.contiguous() if rank == self.rank else part.new_empty(shape)
            distributed.broadcast(sent, rank)
            if self.rank == 0:
                parts.append(sent.cpu())
        return torch.cat(parts, dim) if parts else part
