"""The likelihood of the whole held-out text, on which all the objectives can be compared.

Every model predicts the same windows of `seq_len` tokens. It sees the token before a window, or else its memory.

    text_nll        exact, from left to right. For a model that predicts masks, it is any_order_nll instead
    any_order_nll   the mean over uniformly random orders, which bounds the NLL of their mixture from above

A model with a query stream computes an order in one pass. One that predicts masks estimates the same mean by the
loss of masked diffusion. The unigram NLL, whose mean is known, is a control variate for that estimate.

Shapes: B rows of T tokens, with N targets in all; width D.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from torch import Tensor

from firth.core import random
from firth.transformer.held_out import HeldOut
from firth.transformer.objectives.permutations import factorisation_order
from firth.transformer.objectives.variants import diffusion_targets
from firth.transformer.text import Task, Text

if TYPE_CHECKING:
    from firth.transformer.module import Transformer

_DRAWS = 2  # of the masks, for each window
MakeTask = Callable[["Transformer", Text, np.ndarray, Generator], Task]


def whole_text(model: "Transformer", batch: HeldOut) -> dict[str, float]:
    """Return `text_nll`, and `any_order_nll` if the model has one, each summed over the tokens."""
    generator = random.generator(0, "orders", batch.key)
    if model.reads_queries:
        tasks = {"text_nll": _left_to_right, "any_order_nll": _random_order}
        return {name: _total(model, batch.text, task, generator) for name, task in tasks.items()}
    if model.true_likelihood:
        return {"text_nll": _total(model, batch.text, _next_token, generator)}
    bound = sum(_total(model, batch.text, diffusion_task, generator) for _ in range(_DRAWS)) / _DRAWS
    return {"text_nll": bound, "any_order_nll": bound}


def _total(model: "Transformer", text: Text, make_task: MakeTask, generator: Generator) -> float:
    if make_task not in (_next_token, _left_to_right):
        text = text.unmasked()
    unigram_V = model.unigram_nll_V.float().cpu().numpy().astype(float)  # cancels if all tokens are targets
    lacks_previous = make_task is not _next_token  # which is a causal model's first input
    longest = model.max_context - lacks_previous if model.backbone.traits.max_length else model.seq_len
    length, memory = min(model.seq_len, longest), None
    total = unigram_V[text.ids_BT][text.present_BT].sum()
    for start in range(0, text.ids_BT.shape[1], length):
        window = text[:, start : start + length]
        if lacks_previous and memory is None:
            window = _with_previous(window)
        task = make_task(model, window, window.eligible_BT, generator)
        hidden_ND, memory = model.encode(window, task, memory)
        excess_BT = nll_at(model, hidden_ND, window, task.target_BT) - unigram_V[window.ids_BT]
        total += (task.weights() * excess_BT).sum()
    return float(total)


def _with_previous(text: Text) -> Text:
    """Return the text with the token before it as a first column, which is never a target."""
    longer = text[:, np.r_[0, : text.ids_BT.shape[1]]]
    ids_BT = np.concatenate([text.previous_BT[:, :1], text.ids_BT], 1)
    return replace(longer, ids_BT=ids_BT, eligible_BT=np.pad(text.eligible_BT, [(0, 0), (1, 0)]))


def _next_token(model: "Transformer", text: Text, target_BT: np.ndarray, generator: Generator) -> Task:
    return model.make_gap_task(text, target_BT, generator)


def _left_to_right(model: "Transformer", text: Text, target_BT: np.ndarray, generator: Generator) -> Task:
    key_BT = np.indices(target_BT.shape)[1]
    return Task(text.ids_BT, factorisation_order(key_BT, target_BT, model.ordered_context), target_BT)


def _random_order(model: "Transformer", text: Text, target_BT: np.ndarray, generator: Generator) -> Task:
    key_BT = generator.random(target_BT.shape)
    return Task(text.ids_BT, factorisation_order(key_BT, target_BT, model.ordered_context), target_BT)


def diffusion_task(model: "Transformer", text: Text, eligible_BT: np.ndarray, generator: Generator) -> Task:
    """Return the task of masked diffusion: a random share of each row as gaps, with their weights."""
    target_BT, weight_BT = diffusion_targets(eligible_BT, generator)
    return replace(model.make_gap_task(text, target_BT, generator), weight_BT=weight_BT)


def nll_at(model: "Transformer", hidden_ND: Tensor, text: Text, target_BT: np.ndarray) -> np.ndarray:
    """Return each target's -log p at its position, with the shape BT, and 0 elsewhere."""
    log_prob_N = model.approximation.log_prob(hidden_ND, model.send(text.ids_BT[target_BT])[:, None])[:, 0]
    nll_BT = np.zeros(target_BT.shape)
    nll_BT[target_BT] = -log_prob_N.detach().float().cpu().numpy()
    return nll_BT
