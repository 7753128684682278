"""A kernel for the formula in `backbones/attention.py`. It takes a block of one head's queries at a time.

A block's scores stay in the cache. Neighbouring queries have almost the same distances to the keys, so only that
band of the position keys is scored, which is about half of them. The backward pass needs both the softmax P and
the dropout mask, so a weight that was dropped is stored with a negative sign.

    gradient at the scores = P (g - sum of P g),    where g is the gradient at P

Shapes: B rows of Q queries and K keys, in H heads of width E; R distances; N queries in a block; G groups of rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.autograd.function import once_differentiable

from firth.fast.native import across_threads
from firth.fast.simd import LANES
from firth.fast.transformer.product import ROWS, copy, copy_transposed, matrix, multiply, row_of, tile_for
from firth.fast.transformer.scalar import FAST, draw_key, exp_of_minus, f32, larger, stays
from firth.transformer.backbones.attention import AttentionInputs

_BLOCK = 4 * ROWS
_MASKED = f32(-1e30)
_compiled = njit(nogil=True, cache=True, fastmath=FAST, error_model="numpy")


class Inputs(NamedTuple):
    """The differentiable inputs of attention, or their gradients."""

    q_BQHE: np.ndarray
    k_BKHE: np.ndarray
    v_BKHE: np.ndarray
    r_RHE: np.ndarray
    bias_2HE: np.ndarray  # of the content term, and of the position term
    segment_BQH: np.ndarray


class Pairs(NamedTuple):
    """The values that belong to each pair of a query and a key."""

    ends_BQ2: np.ndarray  # the distances to the first key and to the last
    masked_BQK: np.ndarray
    other_segment_BQK: np.ndarray  # empty if there are no segments
    weight_BHQK: np.ndarray
    dropout_p: float
    key: int


class Attend(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pairing: AttentionInputs, dropout_p: float, *inputs: Tensor) -> Tensor:
        (rows, queries, heads, _), keys = inputs[0].shape, inputs[1].shape[1]
        weight_BHQK = inputs[0].new_empty(rows, heads, queries, keys)
        seen_BQHE = inputs[0].new_empty(inputs[0].shape)
        other_BQK = pairing.masked_BQK[:0] if pairing.other_segment_BQK is None else pairing.other_segment_BQK
        tensors = pairing.distance_BQK[:, :, [0, -1]], pairing.masked_BQK, other_BQK, weight_BHQK, *inputs
        context.save_for_backward(*tensors)
        context.dropout = float(dropout_p), draw_key(dropout_p)
        pairs, given = _unpack(tensors, *context.dropout)
        _for_each_head(given, lambda _, *task: _forward(given, pairs, seen_BQHE.numpy(), *task))
        return seen_BQHE

    @staticmethod
    @once_differentiable
    def backward(context: Any, grad_seen_BQHE: Tensor) -> tuple[Tensor | None, ...]:
        pairs, given = _unpack(context.saved_tensors, *context.dropout)
        grad_seen, groups = grad_seen_BQHE.contiguous().numpy(), _groups(given)
        q, k, v, _, _, segment = (grad_seen_BQHE.new_empty(array.shape) for array in given)
        r_GRHE, bias_G2HE = (q.new_zeros(groups, *array.shape) for array in (given.r_RHE, given.bias_2HE))
        by_group = [(q, k, v, r_GRHE[group], bias_G2HE[group], segment) for group in range(groups)]
        grads = [Inputs(*(x.numpy() for x in tensors)) for tensors in by_group]
        _for_each_head(given, lambda group, *task: _backward(given, pairs, grad_seen, grads[group], *task))
        return None, None, q, k, v, r_GRHE.sum(0), bias_G2HE.sum(0), segment


@njit(nogil=True, cache=True)
def are_consecutive(distance_BQK: np.ndarray, distances: int) -> bool:
    """Return whether each query's distances rise or fall by one from key to key, as this kernel assumes."""
    rows, queries, keys = distance_BQK.shape
    wrong = keys == 0
    for b in range(0 if wrong else rows):
        for q in range(queries):
            distance_K = distance_BQK[b, q]
            first, last = distance_K[0], distance_K[keys - 1]
            step = 1 if first < last else -1
            wrong |= min(first, last) < 0 or max(first, last) >= distances
            for k in range(keys):
                wrong |= distance_K[k] != first + step * k
    return not wrong


def _unpack(tensors: tuple[Tensor, ...], dropout_p: float, key: int) -> tuple[Pairs, Inputs]:
    ends, masked, other, weight, *inputs = (tensor.detach().contiguous().numpy() for tensor in tensors)
    return Pairs(ends, masked, other, weight, dropout_p, key), Inputs(*inputs)


def _groups(given: Inputs) -> int:
    """Return the number of groups of rows that gives each thread a few tasks."""
    rows, _, heads, _ = given.q_BQHE.shape
    return max(1, min(rows, -(-4 * torch.get_num_threads() // heads)))


def _for_each_head(given: Inputs, work: Callable[..., None]) -> None:
    (rows, queries, heads, width), groups = given.q_BQHE.shape, _groups(given)

    def tasks(part: slice) -> None:
        for group, head in (divmod(task, heads) for task in range(part.start, part.stop)):
            work(group, head, group * rows // groups, (group + 1) * rows // groups, tile_for(width))

    across_threads(tasks, groups * heads, rows // groups * queries * given.k_BKHE.shape[1] * 8)


@_compiled
def _forward(
    given: Inputs, pairs: Pairs, seen_BQHE: np.ndarray, h: int, first: int, last: int, tile: Any
) -> None:
    """Compute the output of head `h`, for the rows from `first` up to `last`."""
    (_, queries, _, width), keys, distances = given.q_BQHE.shape, given.k_BKHE.shape[1], len(given.r_RHE)
    k_EK, v_KE = matrix(width, keys, tile), matrix(keys, width, tile)
    r_ER = matrix(width, distances + LANES * len(tile), tile)  # a band may start anywhere
    content_NE, position_NE = matrix(_BLOCK, width, tile), matrix(_BLOCK, width, tile)
    score_NK, by_distance_NR = matrix(_BLOCK, keys, tile), matrix(_BLOCK, distances, tile)
    copy_transposed(r_ER, given.r_RHE[:, h])
    for b in range(first, last):
        copy_transposed(k_EK, given.k_BKHE[b, :, h])
        copy(v_KE, given.v_BKHE[b, :, h])
        for start in range(0, queries, _BLOCK):
            count, low, high = _begin_block(given, pairs, b, h, start, content_NE, position_NE)
            multiply(score_NK, content_NE[:count], k_EK, False, tile)
            multiply(by_distance_NR, position_NE[:count], r_ER[:, low:high], False, tile)
            for n, q in enumerate(range(start, start + count)):
                score_K, by_distance_R = row_of(score_NK, n), row_of(by_distance_NR, n)
                at, end = pairs.ends_BQ2[b, q, 0] - low, pairs.ends_BQ2[b, q, 1] - low
                for k in range(keys if at < end else 0):  # with an unsigned index, the loop vectorises
                    score_K[k] += by_distance_R[np.uint64(at + k)]
                for k in range(0 if at < end else keys):
                    score_K[k] += by_distance_R[np.uint64(at - k)]
                for k in range(keys if len(pairs.other_segment_BQK) else 0):
                    score_K[k] += given.segment_BQH[b, q, h] * f32(pairs.other_segment_BQK[b, q, k])
                _softmax_and_dropout(score_K, pairs, b, h, q)
            multiply(content_NE, score_NK[:count], v_KE, False, tile)
            copy(seen_BQHE[b, start:, h], content_NE[:count])


@njit(inline="always")
def _softmax_and_dropout(score_K: np.ndarray, pairs: Pairs, b: int, h: int, q: int) -> None:
    (_, heads, queries, keys), top, total = pairs.weight_BHQK.shape, _MASKED, f32(0)
    masked_K, weight_K = pairs.masked_BQK[b, q], pairs.weight_BHQK[b, h, q]
    for k in range(keys):
        score_K[k] = _MASKED if masked_K[k] else score_K[k]
        top = larger(top, score_K[k])
    for k in range(keys):
        score_K[k] = exp_of_minus(top - score_K[k])
        total += score_K[k]
    share, scale = f32(0) if top == _MASKED else f32(1) / total, f32(1 / (1 - pairs.dropout_p))
    for k in range(keys):
        weight = score_K[k] * share
        kept = stays(((b * heads + h) * queries + q) * keys + k, pairs.dropout_p, pairs.key)
        weight_K[k], score_K[k] = weight if kept else -weight, weight * scale if kept else f32(0)


@_compiled
def _backward(
    given: Inputs,
    pairs: Pairs,
    grad_seen_BQHE: np.ndarray,
    grads: Inputs,
    h: int,
    first: int,
    last: int,
    tile: Any,
) -> None:
    """Compute the gradients of head `h`, for the rows from `first` up to `last`."""
    (_, queries, _, width), keys, distances = given.q_BQHE.shape, given.k_BKHE.shape[1], len(given.r_RHE)
    k_KE, v_EK = matrix(keys, width, tile), matrix(width, keys, tile)
    r_RE, grad_r_RE = matrix(distances, width, tile), matrix(distances, width, tile)
    content_NE, position_NE = matrix(_BLOCK, width, tile), matrix(_BLOCK, width, tile)
    dropped_NK, grad_score_NK = matrix(_BLOCK, keys, tile), matrix(_BLOCK, keys, tile)
    grad_seen_NE, grad_distance_NR = matrix(_BLOCK, width, tile), matrix(_BLOCK, distances, tile)
    copy(r_RE, given.r_RHE[:, h])
    for b in range(first, last):
        grad_k_KE, grad_v_KE = matrix(keys, width, tile), matrix(keys, width, tile)
        copy(k_KE, given.k_BKHE[b, :, h])
        copy_transposed(v_EK, given.v_BKHE[b, :, h])
        for start in range(0, queries, _BLOCK):
            count, low, high = _begin_block(given, pairs, b, h, start, content_NE, position_NE)
            copy(grad_seen_NE, grad_seen_BQHE[b, start : start + count, h])
            multiply(grad_score_NK, grad_seen_NE[:count], v_EK, False, tile)
            for n, q in enumerate(range(start, start + count)):
                grad_score_K, grad_distance_R = row_of(grad_score_NK, n), row_of(grad_distance_NR, n)
                total = f32(0)
                _back_to_scores(
                    grad_score_K, row_of(dropped_NK, n), pairs.weight_BHQK[b, h, q], pairs.dropout_p
                )
                for r in range(high - low + ROWS):
                    grad_distance_R[r] = 0
                at, end = pairs.ends_BQ2[b, q, 0] - low, pairs.ends_BQ2[b, q, 1] - low
                for k in range(keys if at < end else 0):
                    grad_distance_R[np.uint64(at + k)] = grad_score_K[k]
                for k in range(0 if at < end else keys):
                    grad_distance_R[np.uint64(at - k)] = grad_score_K[k]
                if len(pairs.other_segment_BQK):
                    for k in range(keys):
                        total += grad_score_K[k] * f32(pairs.other_segment_BQK[b, q, k])
                    grads.segment_BQH[b, q, h] = total
            grad_band_NR = grad_distance_NR[:count, : high - low]
            multiply(grad_v_KE, dropped_NK[:count].T, grad_seen_NE, True, tile)
            multiply(grad_k_KE, grad_score_NK[:count].T, content_NE, True, tile)
            multiply(grad_r_RE[low:], grad_band_NR.T, position_NE, True, tile)
            multiply(content_NE, grad_score_NK[:count], k_KE, False, tile)  # these two now hold gradients
            multiply(position_NE, grad_band_NR, r_RE[low:], False, tile)
            _back_to_queries(grads, b, h, start, content_NE[:count], position_NE)
        copy(grads.k_BKHE[b, :, h], grad_k_KE)
        copy(grads.v_BKHE[b, :, h], grad_v_KE)
    copy(grads.r_RHE[:, h], grad_r_RE)


@njit(inline="always")
def _back_to_scores(
    gradient_K: np.ndarray, dropped_K: np.ndarray, weight_K: np.ndarray, dropout_p: float
) -> None:
    """Backpropagate through dropout and the softmax in place, and write the dropped weights to `dropped_K`."""
    scale, mean = f32(1 / (1 - dropout_p)), f32(0)
    for k in range(len(weight_K)):
        dropped_K[k] = weight_K[k] * scale if weight_K[k] > 0 else f32(0)
        mean += dropped_K[k] * gradient_K[k]
    for k in range(len(weight_K)):
        gradient_K[k] = dropped_K[k] * gradient_K[k] - abs(weight_K[k]) * mean


@_compiled
def _begin_block(
    given: Inputs, pairs: Pairs, b: int, h: int, start: int, content_NE: np.ndarray, position_NE: np.ndarray
) -> tuple[int, int, int]:
    """Add the two biases to a block of queries. Return the block's size and the range of its distances."""
    q_NE, ends_N2 = given.q_BQHE[b, start : start + _BLOCK, h], pairs.ends_BQ2[b, start : start + _BLOCK]
    scale, low, high = f32(q_NE.shape[1] ** -0.5), ends_N2[0, 0], ends_N2[0, 0]
    for n in range(len(q_NE)):
        low, high = min(low, ends_N2[n, 0], ends_N2[n, 1]), max(high, ends_N2[n, 0], ends_N2[n, 1])
        for term, biased_NE in enumerate((content_NE, position_NE)):
            biased_E, q_E, bias_E = row_of(biased_NE, n), row_of(q_NE, n), row_of(given.bias_2HE[term], h)
            for e in range(len(q_E)):
                biased_E[e] = (q_E[e] + bias_E[e]) * scale
    return len(q_NE), low // LANES * LANES, high + 1


@_compiled
def _back_to_queries(
    grads: Inputs, b: int, h: int, start: int, content_NE: np.ndarray, position_NE: np.ndarray
) -> None:
    scale, grad_u_E, grad_v_E = f32(content_NE.shape[1] ** -0.5), grads.bias_2HE[0, h], grads.bias_2HE[1, h]
    for n in range(len(content_NE)):
        content_E, position_E = row_of(content_NE, n), row_of(position_NE, n)
        grad_q_E = grads.q_BQHE[b, start + n, h]
        for e in range(len(grad_q_E)):
            grad_q_E[e] = (content_E[e] + position_E[e]) * scale
            grad_u_E[e] += content_E[e] * scale
            grad_v_E[e] += position_E[e] * scale
