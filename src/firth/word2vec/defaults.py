"""Chooses the engine that trains word vectors, and the optimiser, learning rate and batch size that suit it."""

from typing import TYPE_CHECKING, NamedTuple

import torch

from firth.approximation import HierarchicalSoftmax, NegativeSampling
from firth.core.errors import FirthError
from firth.training.optimizers import Factory
from firth.training.records import Setup
from firth.training.row_adagrad import ADAGRAD_RATE, RowAdagrad
from firth.word2vec.autograd import AutogradEngine
from firth.word2vec.engine import Engine, trial_optimizer

if TYPE_CHECKING:
    from firth.word2vec.module import Word2Vec


class Plan(NamedTuple):
    """How a model will be trained."""

    engine: type[Engine]
    optimizer: str | Factory
    optimizer_name: str  # the class that `configure_optimizers` gives
    sums_loss: bool  # with SGD and Adagrad, the rate is for one prediction
    lr: float
    warmup_steps: int
    batch_size: int


def make_plan(model: "Word2Vec", corpus_tokens: int, setup: Setup) -> Plan:
    """Return a plan that keeps each of the model's settings that is not None."""
    engine = _choose_engine(model, setup)
    if model.merge_every and not engine.prefers_cpu:
        raise FirthError("model.merge_every applies to the fused engine on a CPU. Leave it out.")
    optimizer = model.optimizer or engine.default_optimizer(model, setup)
    trial = trial_optimizer(model, optimizer)
    is_sgd, is_adagrad = isinstance(trial, torch.optim.SGD), isinstance(trial, RowAdagrad)
    if is_adagrad:
        lr = ADAGRAD_RATE / (2 if isinstance(model.approximation, HierarchicalSoftmax) else 1)
    elif not engine.uses_autograd and isinstance(model.approximation, NegativeSampling):
        # A rate above word2vec.c's helps here, but not with a tree.
        lr = round(model.default_lr["fused_noise"] * engine.rate_factor(model, setup), 4)
    else:
        lr = model.default_lr["sgd" if is_sgd else "adam"]
    return Plan(
        engine,
        optimizer,
        optimizer_name=type(trial).__name__ if trial else "its own optimiser",
        sums_loss=is_sgd or is_adagrad,
        lr=model.lr or lr,
        warmup_steps=50 if is_adagrad else 0,  # its first steps would move all the frequent rows alike
        batch_size=engine.default_batch_size(model, trial, corpus_tokens, setup),
    )


def _choose_engine(model: "Word2Vec", setup: Setup) -> type[Engine]:
    if model.fast:
        from firth.fast.word2vec.engines import choose_engine

        return choose_engine(model, setup)
    if model.engine == "fused":
        raise FirthError(
            "model.engine=fused is a compiled kernel, which fast=false rules out. Use model.engine=auto."
        )
    return AutogradEngine
