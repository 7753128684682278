"""The fused engine on CUDA, which computes the autograd engine's step with Triton kernels.

Before a run, autograd and the kernels each take a trial step on the device. If the results differ, or if the
kernels do not compile there, Firth falls back to autograd.
"""

import importlib.util
import logging
import os
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firth.core.errors import in_one_line
from firth.fast.word2vec.autograd import AcceleratedAutogradEngine
from firth.fast.word2vec.support import optimizes_both_tables, unsupported_by_kernels
from firth.training.records import Setup, Step
from firth.training.row_adagrad import RowAdagrad
from firth.word2vec import Word2Vec
from firth.word2vec.data import SpanBatch
from firth.word2vec.engine import trial_optimizer
from firth.word2vec.windows import PaddedWindows

log = logging.getLogger(__name__)

WIDEST = 4096
_TRIAL_SPANS, _TRIAL_LENGTH, _TOLERANCE = 4, 64, 2e-4


class CudaEngine(AcceleratedAutogradEngine):
    name, uses_autograd = "fused", False

    def __init__(self, model: Word2Vec) -> None:
        super().__init__(model)
        self.kernels: Any = None
        fault = self._fault()
        torch.cuda.empty_cache()  # so that the trial's memory counts as free
        if model.ranks.max(torch.tensor(int(bool(fault)), device=model.device)):
            reason = fault or "another rank's does"
            log.warning("Warning: autograd takes the fused engine's steps, because %s", reason)
        else:
            self.kernels = _kernel_step(model, model.ranks, model.data.corpus.store.train)

    @classmethod
    def is_for(cls, model: Word2Vec, setup: Setup) -> bool:
        """Return True on CUDA, and on any device if chosen by name, as when a GPU run is resumed on a CPU."""
        by_name = model.engine == cls.name and isinstance(trial_optimizer(model, "sgd"), RowAdagrad)
        return by_name or setup.device == "cuda" or (setup.device == "auto" and torch.cuda.is_available())

    @classmethod
    def unsupported_reason(cls, model: Word2Vec, setup: Setup) -> str | None:
        if reason := unsupported_by_kernels(model, setup):
            return reason
        if not _is_row_adagrad(trial_optimizer(model, cls.default_optimizer(model, setup)), model):
            return "the fused kernels for CUDA are row-wise Adagrad on both tables, and the optimiser is not"
        if model.dim > WIDEST:
            return f"the fused kernels for CUDA take a model.dim of up to {WIDEST:,}"
        return None

    @classmethod
    def default_optimizer(cls, model: Word2Vec, setup: Setup) -> str:
        return "adagrad" if model.engine == cls.name else super().default_optimizer(model, setup)

    def step(self, batch: SpanBatch) -> Step:
        if not (self.kernels and self.trains_both_tables()):
            return super().step(batch)
        optimizer = self.model.trainer.optimizers[0]
        loss_sum, predictions, exchanged = self.kernels(batch, self.noise_key(), optimizer)
        if exchanged:
            self.model.step_metrics["bytes_per_step"] = exchanged
        constant = (loss_sum / predictions.clamp(min=1)).requires_grad_()
        return Step(constant, loss_sum, predictions, batch.tokens)

    def _fault(self) -> str | None:
        model = self.model
        if not _is_row_adagrad(model.trainer.optimizers[0], model):
            return "the optimiser is not row-wise Adagrad on both tables"
        if model.device.type != "cuda" and os.environ.get("TRITON_INTERPRET") != "1":
            return f"the kernels for row-wise Adagrad need CUDA, and the device is {model.device.type}"
        if not importlib.util.find_spec("triton"):
            return "Triton is not installed"
        try:
            return None if kernels_agree(model) else "the kernels do not give its result on this device"
        except Exception as error:  # Triton also needs a C compiler, and a GPU that it supports
            return f"the kernels do not run here: {in_one_line(error)}"


def _is_row_adagrad(optimizer: torch.optim.Optimizer | None, model: Word2Vec) -> bool:
    return type(optimizer) is RowAdagrad and optimizes_both_tables(optimizer, model)


def _kernel_step(*arguments: Any) -> Any:
    from firth.fast.word2vec.cuda.step import KernelStep

    return KernelStep(*arguments)


def kernels_agree(model: Word2Vec) -> bool:
    """Compare the kernels with autograd on a few spans and random tables. The model's tables are restored."""
    stream, originals = model.data.corpus.store.train, [table.data for table in model.tables]
    edges = np.linspace(0, len(stream), _TRIAL_SPANS + 1).astype(np.int64)
    batch = SpanBatch(stream, np.c_[edges[:-1], np.minimum(edges[:-1] + _TRIAL_LENGTH, edges[1:])], key=1)
    results: list[list[Tensor]] = []
    try:
        for table in model.tables:
            table.data = torch.empty_like(table.data)
        for take_step in (partial(defined_step, model), lambda *arguments: _kernel_step(model)(*arguments)):
            generator = torch.Generator(model.device).manual_seed(0)
            for table in model.tables:
                table.data.normal_(std=model.dim**-0.25, generator=generator)
            loss, *_ = take_step(batch, 2, RowAdagrad(model.tables, lr=1.0, initial_accumulator_value=1.0))
            direction_D = torch.randn(model.dim, generator=generator, device=model.device) / model.dim**0.5
            projections = [table.data.mul_(direction_D).sum(1) for table in model.tables]  # to save memory
            results.append([loss, *projections])
    finally:
        for table, original in zip(model.tables, originals, strict=True):
            table.data = original
    return all(torch.allclose(a, b, _TOLERANCE, _TOLERANCE) for a, b in zip(*results, strict=True))


@torch.enable_grad()
def defined_step(
    model: Word2Vec, batch: SpanBatch, noise_key: int, optimizer: RowAdagrad
) -> tuple[Tensor, int]:
    """Take the reference step with autograd. Return the loss and the number of predictions."""
    windows = model.sampler.cut(batch.stream, batch.spans, batch.key)
    loss = model.loss(PaddedWindows.on(model.device, windows, model.window, noise_key))
    for table, gradient in zip(model.tables, torch.autograd.grad(loss, model.tables), strict=True):
        table.grad = gradient  # this bypasses DDP's hooks
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach(), model.predictions(windows)
