"""Whether the fused kernel computes what a model defines, so that an edit to its formulas takes effect.

The kernel and autograd each take a step on one window, from the same random rows, small and then large. Then
each table in turn is huge and the other zero, which leaves it no gradient but that of a penalty, however slight.
The kernel draws its own noise, so that is compared with the approximation's as a distribution.

Shapes: N rows of width D; K noise words.
"""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firth.approximation import NegativeSampling
from firth.kernels import compiling
from firth.training.records import Setup
from firth.word2vec.engines import kernel
from firth.word2vec.engines.base import GRADIENT_METHODS, own_method
from firth.word2vec.engines.decisions import has_planner, planner
from firth.word2vec.engines.hogwild import layout
from firth.word2vec.windows import PaddedWindows, Windows

_CPU, _TOLERANCE, _LONGEST_REACH, _NOISE_WINDOWS = torch.device("cpu"), 1e-3, 16, 2000
_ONE_BLOCK = 1 << 30


def kernel_obstacle(model: Any, setup: Setup) -> str | None:
    """What no fused kernel can do, on any device."""
    if not has_planner(model.approximation):
        return f"there is no kernel for {type(model.approximation).__name__}"
    if setup.precision != "32-true":
        return f"the fused kernel works in float32, and trainer.precision is {setup.precision}"
    if setup.gradient_user:
        return f"the fused kernel keeps no gradient, and {setup.gradient_user} needs one"
    if name := own_method(model, "loss", "compute_loss", "training_step", *GRADIENT_METHODS):
        return f"there is no kernel for the {name} of {type(model).__name__}"
    return None


def disagreement(model: Any) -> str | None:
    with compiling.announced():
        if kernel_agrees(model):
            return None
    return f"the fused kernel does not compute the loss that {type(model).__name__} defines"


def kernel_agrees(model: Any) -> bool:
    trial, reach = copy.copy(model), min(model.window, _LONGEST_REACH)  # the copy shares the tables
    trial.uses_sgd = True
    words = np.linspace(0, model.embedding.num_embeddings - 1, 2 * reach + 1).astype(np.int32)
    whole, cut_short = np.array([[[0, reach, len(words)]], [[reach, reach, len(words)]]], np.int32)
    try:
        return (
            _step_agrees(trial, Windows(words, whole), lengths=(1, 1))
            and _step_agrees(trial, Windows(words, cut_short), lengths=(3.5, 3.5))
            and _step_agrees(trial, Windows(words, whole), lengths=(1e6, 0))
            and _step_agrees(trial, Windows(words, whole), lengths=(0, 1e6))
            and (not isinstance(model.approximation, NegativeSampling) or _noise_agrees(model.approximation))
        )
    except Exception:  # the model has no kernel, or its loss needs what only a run can give
        return False


@torch.enable_grad()
def _step_agrees(model: Any, windows: Windows, lengths: tuple[float, float]) -> bool:
    """The scores have about the size of the product of the two `lengths`."""
    layer, padded = model.approximation, PaddedWindows.on(_CPU, windows, model.window, key=0)
    if isinstance(layer, NegativeSampling):
        noise_K = layer.draw(padded.centre_B[:, None], padded.context_BW, padded.key_B)[0, 0].numpy()
        decisions = np.array([[2 * windows.centres[0], *(2 * noise_K[noise_K >= 0] + 1)]])
    else:
        decisions = planner(layer)(windows, 0)
        decisions = decisions[:, decisions[0] >= 0]
    tables = model.tables
    looked_up, word_starts = windows.words, None
    if word_rows := model.embedding.word_rows():
        each = [word_rows[1][slice(*word_rows[0][word : word + 2])] for word in np.unique(windows.words)]
        looked_up, word_starts = np.concatenate(each), np.cumsum([0, *map(len, each)])
    rows, numbers = zip(
        *(np.unique(x, return_inverse=True) for x in (looked_up, decisions >> 1)), strict=True
    )
    generator, dim = torch.Generator().manual_seed(0), tables[0].shape[1]
    starts = [
        torch.randn(len(row_N), dim, generator=generator) * length / dim**0.25
        for row_N, length in zip(rows, lengths, strict=True)
    ]

    originals = [table.data[row_N] for table, row_N in zip(tables, rows, strict=True)]
    try:
        for table, row_N, start_ND in zip(tables, rows, starts, strict=True):
            table.data[row_N] = start_ND
        with model.sparse_gradients():
            expected_loss = model.loss(padded)
            gradients = torch.autograd.grad(expected_loss, tables)
    finally:
        for table, row_N, original_ND in zip(tables, rows, originals, strict=True):
            table.data[row_N] = original_ND

    shape, width = layout(dim)
    trained = [np.pad(start_ND.numpy(), [(0, 0), (0, width - dim)]) for start_ND in starts]
    words = np.unique(windows.words, return_inverse=True)[1].astype(np.int32)
    decisions = (2 * numbers[1] + decisions % 2).astype(np.int32, order="C")
    subwords = (word_starts, numbers[0].astype(np.int32)) if word_rows else (None, None)
    settings = model.kernel_inputs(), 1.0, *shape, 0, 0, _ONE_BLOCK, _ONE_BLOCK
    loss = kernel.descend(*trained, words, windows.bounds, decisions, *settings, *subwords)
    changes = [
        start_ND - torch.from_numpy(end[:, :dim]) for start_ND, end in zip(starts, trained, strict=True)
    ]
    return abs(loss - expected_loss.item()) <= _TOLERANCE * max(loss, 1) and all(
        map(_is_the_gradient, changes, rows, gradients)
    )


def _is_the_gradient(change_ND: Tensor, row_N: np.ndarray, gradient: Tensor) -> bool:
    """At those rows, with zero at all the others."""
    change = torch.sparse_coo_tensor(
        torch.from_numpy(row_N[None]), change_ND, gradient.shape, check_invariants=False
    )
    difference = gradient - change
    error = (difference.coalesce().values() if difference.is_sparse else difference).norm()
    return bool(error <= _TOLERANCE * max(float(change_ND.norm()), 0.1))


def _noise_agrees(original: NegativeSampling) -> bool:
    """On a vocabulary of a few words, the two give each word the same share of many draws."""
    layer = original.unbuilt()
    layer.noise_words = min(layer.noise_words, 8)
    layer.build(np.array([40, 30, 20, 10, 5, 2, 1, 1]), dim=1)
    windows = Windows(
        np.array([1, 0, 4], np.int32), np.tile(np.array([0, 1, 3], np.int32), (_NOISE_WINDOWS, 1))
    )
    padded = PaddedWindows.on(_CPU, windows, 1, key=0)
    defined = layer.draw(padded.centre_B[:, None], padded.context_BW, padded.key_B).numpy()
    drawn = planner(layer)(windows, 0)[:, 1:] >> 1
    ours, theirs = (np.bincount(noise.ravel() + 1, minlength=9) for noise in (defined, drawn))
    return bool((abs(ours - theirs) <= 5 * np.sqrt(ours + theirs)).all())
