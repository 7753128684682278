"""The autograd engine, with kernels for its sums of rows and its optimiser's update."""

import numpy as np
from torch import Tensor

from firth.fast.native import in_huge_pages, keep_freed_memory
from firth.fast.swapping import swap_kernels
from firth.word2vec import Word2Vec
from firth.word2vec.autograd import AutogradEngine


class AcceleratedAutogradEngine(AutogradEngine):
    def __init__(self, model: Word2Vec) -> None:
        super().__init__(model)
        model.sampler.cut(model.data.corpus.store.train, np.zeros((1, 2), np.int64), 0)  # compiles
        for table in model.tables:
            table.data = in_huge_pages(table.data)
        for optimizer in model.trainer.optimizers:
            swap_kernels(optimizer)
        if model.device.type == "cpu":
            keep_freed_memory()
            for sums in self.row_sums if self.by_rows else ():
                sums.sum_RD = in_huge_pages(sums.sum_RD)
                swap_kernels(sums)

    def gradients(self, loss: Tensor) -> tuple[Tensor | None, ...]:
        """Let the kernel of `row_dots` add the output table's gradient straight into its sums."""
        layer, sums = self.model.approximation, self.row_sums[1]
        vars(layer)["row_sums"] = sums.sum_RD, sums.touched_R
        try:
            return super().gradients(loss)
        finally:
            del vars(layer)["row_sums"]
