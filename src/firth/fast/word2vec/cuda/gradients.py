"""A kernel that computes the loss of a batch and sums its gradient for each row, without changing the tables.

The loss and the form of the `decisions` are those of `fast/word2vec/kernel.py`. The gradient at a score is

    g_ij = -y_j sigmoid(-y_j x_i . u_j)

Shapes: a program takes P positions, and M of their outputs at a time. D is the width, padded to a power of two.
"""

import triton
import triton.language as tl

from firth.fast.word2vec import kernel
from firth.fast.word2vec.cuda.sums import in_units

_EACH_WORD, _MEAN_DIVIDED = tl.constexpr(kernel.EACH_WORD), tl.constexpr(kernel.MEAN_DIVIDED)


@triton.jit(do_not_specialize=["positions", "places", "most_outputs"])
def sum_gradients(
    inputs: tl.tensor,
    input_sums: tl.tensor,
    outputs: tl.tensor,
    output_sums: tl.tensor,
    output_touched: tl.tensor,
    contexts: tl.tensor,
    decisions: tl.tensor,
    losses: tl.tensor,
    positions: tl.int32,
    places: tl.int32,
    most_outputs: tl.int32,
    DIM: tl.constexpr,
    INPUTS: tl.constexpr,
    P: tl.constexpr,
    M: tl.constexpr,
    D: tl.constexpr,
) -> None:
    """Accumulate the gradients of P positions. `contexts` holds each position's words, padded with -1."""
    p = tl.program_id(0).to(tl.int64) * P + tl.arange(0, P)
    real_P, window_P, column_D = p < positions, contexts + p * places, tl.arange(0, D)
    size_P, mean_PD = tl.zeros([P], tl.float32), tl.zeros([P, D], tl.float32)
    for place in range(places):
        word_P, at_PD, inside_PD = _input(window_P + place, real_P, DIM, D)
        size_P += (word_P >= 0).to(tl.float32)
        if INPUTS != _EACH_WORD:
            mean_PD += tl.load(inputs + at_PD, inside_PD, 0.0)
    mean_PD /= tl.maximum(size_P, 1.0)[:, None]

    loss_P, grad_mean_PD = tl.zeros([P], tl.float32), tl.zeros([P, D], tl.float32)
    for first in range(0, most_outputs, M):
        j = first + tl.arange(0, M)[None, :]
        listed_PM = (size_P > 0)[:, None] & (j < most_outputs)
        decision_PM = tl.load(decisions + p[:, None] * most_outputs + j, listed_PM, -1).to(tl.int64)
        if tl.max(decision_PM) >= 0:
            y_PM = tl.where(decision_PM >= 0, 1 - 2 * (decision_PM & 1), 0).to(tl.float32)
            at_PMD = (decision_PM >> 1)[:, :, None] * DIM + column_D[None, None, :]
            inside_PMD = (decision_PM >= 0)[:, :, None] & (column_D < DIM)[None, None, :]
            u_PMD = tl.load(outputs + at_PMD, inside_PMD, 0.0)
            if INPUTS == _EACH_WORD:
                grad_u_PMD = tl.zeros([P, M, D], tl.float32)
                for place in range(places):
                    word_P, at_PD, inside_PD = _input(window_P + place, real_P, DIM, D)
                    if tl.max(word_P) >= 0:
                        x_PD = tl.load(inputs + at_PD, inside_PD, 0.0)
                        cost_P, g_PM1 = _logistic(x_PD, u_PMD, tl.where(word_P[:, None] >= 0, y_PM, 0.0))
                        loss_P += cost_P
                        grad_u_PMD += g_PM1 * x_PD[:, None, :]
                        _add(input_sums, at_PD, tl.sum(g_PM1 * u_PMD, 1), inside_PD)
            else:
                cost_P, g_PM1 = _logistic(mean_PD, u_PMD, y_PM)
                loss_P += cost_P
                grad_u_PMD = g_PM1 * mean_PD[:, None, :]
                grad_mean_PD += tl.sum(g_PM1 * u_PMD, 1)
            _add(output_sums, at_PMD, grad_u_PMD, inside_PMD)
            tl.store(output_touched + (decision_PM >> 1), 1, decision_PM >= 0)

    if INPUTS != _EACH_WORD:
        if INPUTS == _MEAN_DIVIDED:
            grad_mean_PD /= tl.maximum(size_P, 1.0)[:, None]
        for place in range(places):
            word_P, at_PD, inside_PD = _input(window_P + place, real_P, DIM, D)
            _add(input_sums, at_PD, grad_mean_PD, inside_PD)
    tl.store(losses + p, loss_P, real_P)


@triton.jit
def _input(
    place_P: tl.tensor, real_P: tl.tensor, DIM: tl.constexpr, D: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the word at one place of each window, the offsets of its row, and a mask of the valid offsets."""
    word_P, column_1D = tl.load(place_P, real_P, -1), tl.arange(0, D)[None, :]
    return word_P, word_P[:, None] * DIM + column_1D, (word_P >= 0)[:, None] & (column_1D < DIM)


@triton.jit
def _logistic(x_PD: tl.tensor, u_PMD: tl.tensor, y_PM: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return each position's loss, and g. A sign of 0 marks padding."""
    z_PM = y_PM * tl.sum(x_PD[:, None, :] * u_PMD, 2)
    e_PM = tl.exp(-tl.abs(z_PM))
    cost_PM = tl.abs(y_PM) * (tl.log(1 + e_PM) + (tl.abs(z_PM) - z_PM) / 2)
    return tl.sum(cost_PM, 1), (-y_PM * tl.where(z_PM < 0, 1.0, e_PM) / (1 + e_PM))[:, :, None]


@triton.jit
def _add(sums: tl.tensor, at: tl.tensor, values: tl.tensor, inside: tl.tensor) -> None:
    tl.atomic_add(sums + at, in_units(values, sums), inside, sem="relaxed")
