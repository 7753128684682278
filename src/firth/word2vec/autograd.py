"""The autograd engine: the model's own `loss`, under any optimiser and on any device.

Its step is synchronous: the tables hold still while the gradient of a whole batch is summed. With row-wise Adagrad,
only the touched rows are summed, exchanged between the ranks and updated.
"""

import logging
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from firth.core import random
from firth.training.accumulation import accumulate
from firth.training.data import batches_done
from firth.training.records import Setup, Step
from firth.training.row_adagrad import RowAdagrad
from firth.word2vec.data import SpanBatch
from firth.word2vec.engine import GRADIENT_METHODS, Engine, own_method
from firth.word2vec.row_sums import RowSums
from firth.word2vec.windows import PaddedWindows

if TYPE_CHECKING:
    from firth.word2vec.module import Word2Vec

log = logging.getLogger(__name__)

_FEWEST_TO_GROUP = 4096  # tokens
_GROUPS = 5


class AutogradEngine(Engine):
    name, uses_autograd = "autograd", True

    def __init__(self, model: "Word2Vec") -> None:
        super().__init__(model)
        if model.sums_loss and model.trainer.gradient_clip_val:
            log.warning("Warning: the loss is a batch's sum, so a low gradient_clip_val stops learning.")
        self.by_rows = (
            all(isinstance(optimizer, RowAdagrad) for optimizer in model.trainer.optimizers)
            and set(model.parameters()) == set(model.tables)
            and model.device.type in ("cpu", "cuda")
            # Whatever else reads or changes the gradients would expect dense ones.
            and not Setup.of(model.trainer).gradient_user
            and not own_method(model, "training_step", "compute_loss", *GRADIENT_METHODS)
        )

    @classmethod
    def default_optimizer(cls, model: "Word2Vec", setup: Setup) -> str:
        """Return Adagrad if it can get the tables' summed gradients, and otherwise Adam."""
        has_only_tables = set(model.parameters()) == set(model.tables)
        return "adagrad" if has_only_tables and setup.gradient_user != "trainer.gradient_clip_val" else "adam"

    @classmethod
    def default_batch_size(cls, model: "Word2Vec", optimizer: object, tokens: int, setup: Setup) -> int:
        if isinstance(optimizer, torch.optim.SGD):  # in a large batch, a frequent word's updates overshoot
            return 128
        if isinstance(optimizer, RowAdagrad):  # the vectors lose quality with fewer steps
            return min(max(math.ceil(tokens / 800), 1 << 8), 1 << 16)
        return min(max(math.ceil(tokens / 256), 1 << 8), 1 << 15)

    def step(self, batch: SpanBatch) -> Step:
        model = self.model
        windows = model.sampler.cut(batch.stream, batch.spans, batch.key)
        share = model.ranks.share(len(windows.bounds))
        padded = PaddedWindows.on(model.device, windows, model.window, self.noise_key(), share)
        predictions = model.predictions(windows)
        divisor = 1 if model.sums_loss else max(predictions, 1)
        looks_rows_up = model.device.type == "cpu" and not model.approximation.scores_every_token
        grouped = looks_rows_up and batch.tokens >= _FEWEST_TO_GROUP * model.ranks.size
        losses = (model.loss(group) / divisor for group in (by_reach(padded) if grouped else [padded]))
        by_rows = self.by_rows and self.trains_both_tables()
        if by_rows or grouped:
            model.embedding.sparse = model.approximation.sparse = True
            try:
                loss = self._by_rows(losses) if by_rows else accumulate(model, losses, sparse=True)
            finally:
                model.embedding.sparse = model.approximation.sparse = False
        else:
            loss = next(losses)
        return Step(loss, loss.detach() * divisor, predictions, batch.tokens)

    def noise_key(self) -> int:
        return random.key(self.model.seed, "noise", batches_done(self.model.trainer))

    def gradients(self, loss: Tensor) -> tuple[Tensor | None, ...]:
        """Return the gradient of each table."""
        return torch.autograd.grad(loss, self.model.tables, allow_unused=True)

    def _by_rows(self, losses: Iterable[Tensor]) -> Tensor:
        """Return a loss whose backward pass gives each table its sparse gradient, summed over the ranks.

        This bypasses DDP, which would exchange whole tables, since NCCL has no sparse tensors.
        """
        model, total = self.model, self.model.embedding.weight.new_zeros(())
        for loss in losses:
            total += loss.detach()
            for sums, gradient in zip(self.row_sums, self.gradients(loss), strict=True):
                if gradient is not None:
                    sums.add(gradient)
        if exchanged := sum(sums.exchange(model.ranks) for sums in self.row_sums):
            model.step_metrics["bytes_per_step"] = exchanged
        taken = [sums.take() for sums in self.row_sums]

        def deliver(scale: Tensor) -> None:
            factor = scale / model.ranks.size  # the loss was multiplied for DDP's mean
            for table, gradient in zip(model.tables, taken, strict=True):
                if not (factor.is_cpu and factor == 1):
                    gradient._values().mul_(factor)
                table.grad = gradient if table.grad is None else table.grad + gradient

        total.requires_grad_().register_hook(deliver)
        return total

    @cached_property
    def row_sums(self) -> list[RowSums]:
        return [RowSums(len(table), table.shape[1], table.dtype, table.device) for table in self.model.tables]


def by_reach(windows: PaddedWindows) -> Iterator[PaddedWindows]:
    """Yield the windows in a few groups, each with less padding. About half of all the places are empty."""
    middle = windows.present_BW.shape[1] // 2
    reach_B = torch.maximum(*(side.sum(1) for side in windows.present_BW.split(middle, 1)))
    for shortest, longest in pairwise(np.unique(np.linspace(0, middle, _GROUPS + 1).astype(int))):
        (row_B,) = ((shortest < reach_B) & (reach_B <= longest)).nonzero().T
        places = slice(middle - longest, middle + longest)
        context_BW, present_BW = windows.context_BW[row_B, places], windows.present_BW[row_B, places]
        yield PaddedWindows(windows.centre_B[row_B], context_BW, present_BW, windows.key_B[row_B])
