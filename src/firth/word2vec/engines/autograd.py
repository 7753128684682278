"""The autograd engine: the model's own `loss`, under any optimiser and on any device.

Its step is synchronous: the tables hold still while the gradient of a whole batch is summed. With row-wise Adagrad,
only the touched rows are summed, exchanged between the ranks and updated.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firth.core import random
from firth.kernels.native import in_huge_pages
from firth.training.accumulation import accumulate
from firth.training.data import batches_done
from firth.training.records import Setup, Step
from firth.training.row_adagrad import RowAdagrad
from firth.word2vec.data import Stretches
from firth.word2vec.engines.base import GRADIENT_METHODS, Engine, own_method
from firth.word2vec.engines.touched import RowSums
from firth.word2vec.windows import PaddedWindows

_FEWEST_TO_GROUP = 4096  # tokens
_LOWEST_ADAGRAD_RATE = 0.1


class AutogradEngine(Engine):
    name, uses_autograd = "autograd", True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        model.sampler(model.data.corpus.store.train, np.zeros((1, 2), np.int64), 0)  # compiles
        for table in model.tables:
            table.data = in_huge_pages(table.data)
        self.by_rows = (
            all(isinstance(optimizer, RowAdagrad) for optimizer in model.trainer.optimizers)
            and set(model.parameters()) == set(model.tables)
            and model.device.type in ("cpu", "cuda")
            # Whatever else reads or changes the gradients would expect dense ones.
            and not Setup.of(model.trainer).gradient_user
            and not own_method(model, "training_step", "compute_loss", *GRADIENT_METHODS)
        )

    @classmethod
    def default_optimizer(cls, model: Any, setup: Setup) -> str:
        """Adagrad's rate is for the summed gradient of a table's row. Adam suits any parameter and any scale."""
        suits = (
            model.defaults > 1
            and set(model.parameters()) == set(model.tables)
            and setup.gradient_user != "trainer.gradient_clip_val"
            and (model.lr is None or model.lr >= _LOWEST_ADAGRAD_RATE)
        )
        return "adagrad" if suits else "adam"

    @classmethod
    def default_batch_size(cls, model: Any, corpus_tokens: int, setup: Setup) -> int:
        if model.uses_sgd:  # a frequent word's updates add up within a batch, and many at once overshoot
            return 128
        if model.uses_adagrad:  # the vectors lose quality with fewer steps
            return min(max(math.ceil(corpus_tokens / 800), 1 << 8), 1 << 16)
        return min(max(math.ceil(corpus_tokens / 256), 1 << 8), 1 << 15)

    def step(self, batch: Stretches) -> Step:
        model = self.model
        windows = model.sampler(batch.stream, batch.spans, batch.key)
        share = model.ranks.share(len(windows.bounds))
        padded = PaddedWindows.on(model.device, windows, model.window, self.noise_key(), share)
        predictions = model.predictions(windows)
        divisor = 1 if model.sums_loss else max(predictions, 1)
        looks_rows_up = model.device.type == "cpu" and not model.approximation.scores_every_token
        grouped = looks_rows_up and batch.tokens >= _FEWEST_TO_GROUP * model.ranks.size
        losses = (model.loss(group) / divisor for group in (padded.by_reach() if grouped else [padded]))
        by_rows = self.by_rows and self.trains_both_tables()
        if by_rows or grouped:
            with model.sparse_gradients():
                loss = self._by_rows(losses) if by_rows else accumulate(model, losses, sparse=True)
        else:
            loss = next(losses)
        return Step(loss, loss.detach() * divisor, predictions, batch.tokens)

    def noise_key(self) -> int:
        return random.key(self.model.seed, "noise", batches_done(self.model.trainer))

    def _by_rows(self, losses: Iterable[Tensor]) -> Tensor:
        """A loss whose backward pass gives each table its sparse gradient, summed over the ranks.

        It goes past DDP, which would exchange whole tables, since NCCL has no sparse tensors.
        """
        model, total = self.model, self.model.embedding.weight.new_zeros(())
        for loss in losses:
            total += loss.detach()
            model.approximation.row_sums = self._sums[1].sum_RD, self._sums[1].touched_R
            try:
                gradients = torch.autograd.grad(loss, model.tables, allow_unused=True)
            finally:
                model.approximation.row_sums = None
            for sums, gradient in zip(self._sums, gradients, strict=True):
                if gradient is not None:
                    sums.add(gradient)
        if exchanged := sum(sums.exchange(model.ranks) for sums in self._sums):
            model.step_metrics["bytes_per_step"] = exchanged
        taken = [sums.take() for sums in self._sums]

        def deliver(scale: Tensor) -> None:
            factor = scale / model.ranks.size  # the loss was multiplied for DDP's mean
            for table, gradient in zip(model.tables, taken, strict=True):
                if not (factor.is_cpu and factor == 1):
                    gradient._values().mul_(factor)
                table.grad = gradient

        total.requires_grad_().register_hook(deliver)
        return total

    @cached_property
    def _sums(self) -> list[RowSums]:
        return [RowSums(len(table), table.shape[1], table.dtype, table.device) for table in self.model.tables]
