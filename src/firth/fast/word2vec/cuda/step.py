"""The autograd engine's step with row-wise Adagrad, as a sequence of kernels.

Every shape is known on the host, so a single rank never waits for its device. With several ranks, each waits once
per table to learn how many rows to exchange.

Shapes: B positions with W places each; V words of width D.
"""

from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.corpus.streams import Stream
from firth.fast.word2vec import kernel
from firth.fast.word2vec.cuda import gradients, rows, windows
from firth.fast.word2vec.cuda.tokens import DeviceTokens
from firth.fast.word2vec.support import kernel_inputs
from firth.training.ranks import Ranks
from firth.training.row_adagrad import RowAdagrad
from firth.word2vec import Word2Vec
from firth.word2vec.data import SpanBatch
from firth.word2vec.row_sums import RowSums
from firth.word2vec.windows import PaddedWindows

_OUTPUTS, _FLOATS = 8, 4096  # in a program's registers
INTERPRETED_BLOCKS = 64  # how much larger blocks are in Triton's interpreter, where each program is slow
_ALONE = Ranks()


class Outcome(NamedTuple):
    loss_sum: Tensor  # of this rank's share
    predictions: Tensor  # of the whole batch
    exchanged_bytes: int


class Blocks(NamedTuple):
    """The block sizes of a Triton program."""

    width: int
    positions: int
    outputs: int
    rows: int

    @classmethod
    def of(cls, dim: int) -> "Blocks":
        width = max(triton.next_power_of_2(dim), 16)
        outputs = min(_OUTPUTS, _FLOATS // width)
        floats = _FLOATS * (INTERPRETED_BLOCKS if triton.knobs.runtime.interpret else 1)
        return cls(width, floats // width // outputs, outputs, floats // width)


class KernelStep:
    """Trains the tables of a model in place, on their device."""

    def __init__(self, model: Word2Vec, ranks: Ranks = _ALONE, resident: Stream | None = None) -> None:
        self.model, self.ranks, self.blocks = model, ranks, Blocks.of(model.dim)
        device, dtype = model.embedding.weight.device, torch.long if model.deterministic else torch.float32
        self.sums = [RowSums(len(table), model.dim, dtype, device) for table in model.tables]
        self.word_sums = self.sums[0]
        if model.subwords:
            self.word_sums = RowSums(model.embedding.num_embeddings, model.dim, dtype, device)
            self.vector_VD = torch.empty(self.word_sums.sum_RD.shape, device=device)
        self.thresholds = torch.from_numpy(model.sampler.thresholds.astype("int64")).to(device)
        self.tokens = DeviceTokens(model.sampler, device, resident)

    @torch.no_grad()
    def __call__(self, batch: SpanBatch, noise_key: int, optimizer: RowAdagrad) -> Outcome:
        model, words = self.model, self.word_sums
        whole = windows.cut(self.tokens.place(batch), self.thresholds, model.window, batch.key, noise_key)
        own = PaddedWindows(*(part[self.ranks.share(len(part))] for part in whole))
        words.touched_R.index_fill_(0, own.context_BW.flatten(), 1)

        input_VD = model.embedding.weight
        if model.subwords:
            members = model.embedding.start_V, model.embedding.row_N
            self._over_touched(rows.average, words, input_VD, self.vector_VD, *members)
            input_VD = self.vector_VD
        loss_sum = self._sum_gradients(own, input_VD)
        exchanged = sum(sums.exchange(self.ranks) for sums in (words, self.sums[1]))
        if model.subwords:
            targets = self.sums[0].sum_RD, self.sums[0].touched_R
            self._over_touched(rows.spread, words, *targets, *members, words.sum_RD)

        for table, sums in zip(model.tables, self.sums, strict=True):
            group = next(group for group in optimizer.param_groups if table in set(group["params"]))
            squares_R = optimizer.sums(table, group)
            self._over_touched(rows.adagrad, sums, table, squares_R, float(group["lr"]), sums.sum_RD)
        counted = whole.present_BW if kernel_inputs(model) == kernel.EACH_WORD else whole.present_BW.any(1)
        return Outcome(loss_sum, counted.sum(), exchanged)

    def _sum_gradients(self, own: PaddedWindows, input_VD: Tensor) -> Tensor:
        """Accumulate the gradients of this rank's windows, and return their loss."""
        model, blocks, outputs = self.model, self.blocks, self.sums[1]
        decision_BM, context_BW = self._decisions(own), own.context_BW.where(own.present_BW, -1)
        loss_B = input_VD.new_empty(len(context_BW))
        tables = input_VD, self.word_sums.sum_RD, model.approximation.weight, outputs.sum_RD
        batch = context_BW, decision_BM, loss_B, *context_BW.shape, decision_BM.shape[1]
        sizes = {"DIM": model.dim, "P": blocks.positions, "M": blocks.outputs, "D": blocks.width}
        launch = gradients.sum_gradients[(triton.cdiv(len(loss_B), blocks.positions),)]
        launch(*tables, outputs.touched_R, *batch, INPUTS=kernel_inputs(model), **sizes, **windows.OPTIONS)
        return loss_B.sum()

    def _decisions(self, own: PaddedWindows) -> Tensor:
        """Return each position's decisions. The approximation draws the noise words itself, on the device."""
        layer, centre_B1 = self.model.approximation, own.centre_B[:, None]
        if isinstance(layer, HierarchicalSoftmax):
            return layer.path_VL[own.centre_B].long()
        assert isinstance(layer, NegativeSampling)
        return torch.cat([2 * centre_B1, 2 * layer.draw(centre_B1, own.context_BW, own.key_B)[:, 0] + 1], 1)

    def _over_touched(self, function: Any, sums: RowSums, *arguments: Any) -> None:
        count, blocks = len(sums.touched_R), self.blocks
        sizes = {"DIM": self.model.dim, "R": blocks.rows, "D": blocks.width}
        launch = function[(triton.cdiv(count, blocks.rows),)]
        launch(*arguments, sums.touched_R, count, **sizes, **windows.OPTIONS)
