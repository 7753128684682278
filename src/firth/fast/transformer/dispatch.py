"""Replacements for the methods of a Transformer. Each falls back to the method if no kernel supports its input."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.fast.guard import Swapped, has_hooks
from firth.fast.transformer.attention import Attend, are_consecutive
from firth.fast.transformer.decoding import attend_few
from firth.fast.transformer.dropout import HashedDropout
from firth.fast.transformer.feed_forward import FeedForward
from firth.fast.transformer.scalar import draw_key
from firth.transformer.backbones.attention import AttentionInputs, RelativeAttention
from firth.transformer.backbones.streams import WithDropout
from firth.transformer.backbones.transformer_xl import Layer

_FEW_QUERIES = 8


def attend(
    attention: RelativeAttention, inputs: AttentionInputs, dropout_p: float, *tensors: Tensor
) -> Tensor:
    """Compute `RelativeAttention.attend`, with one kernel for training and another for a step of decoding."""
    q_BQHE, k_BKHE, v_BKHE, r_RHE, segment_BQH = tensors
    (rows, queries, heads, width), keys = q_BQHE.shape, k_BKHE.shape[1]
    if (  # compiled code checks no index, so the shapes are checked here
        _takes(q_BQHE)
        and inputs.masked_BQK.shape == inputs.distance_BQK.shape == (rows, queries, keys)
        and k_BKHE.shape == v_BKHE.shape == (rows, keys, heads, width)
        and r_RHE.shape[1:] == attention.content_bias.shape == attention.position_bias.shape == (heads, width)
    ):
        bias_2HE = torch.stack([attention.content_bias, attention.position_bias])
        if attention.training and are_consecutive(inputs.distance_BQK.numpy(), len(r_RHE)):
            return Attend.apply(inputs, dropout_p, q_BQHE, k_BKHE, v_BKHE, r_RHE, bias_2HE, segment_BQH)
        is_plain = not dropout_p and inputs.other_segment_BQK is None and torch.is_inference_mode_enabled()
        if inputs.cache is not None and rows * queries <= _FEW_QUERIES and is_plain:
            arrays = q_BQHE, k_BKHE, v_BKHE, r_RHE, bias_2HE, inputs.distance_BQK, inputs.masked_BQK
            return torch.from_numpy(attend_few(*[tensor.numpy() for tensor in arrays]))
    return RelativeAttention.attend(attention, inputs, dropout_p, *tensors)


def at_distances(attention: RelativeAttention, score_HBQR: Tensor, distance_BQK: Tensor) -> Tensor:
    """Compute `RelativeAttention.at_distances` on any device, without keeping the scores for the backward pass."""
    index_HBQK = distance_BQK.expand(*score_HBQR.shape[:3], -1)
    if score_HBQR.requires_grad:
        return _Gather.apply(score_HBQR, index_HBQK)
    return score_HBQR.gather(3, index_HBQK)


def feed_forward(layer: Layer, x_BQD: Tensor, dropout_p: float) -> Tensor:
    """Compute `Layer.feed_forward`, unless a part of it has been replaced, for example by an adapter."""
    if layer.training and _takes(x_BQD) and layer.activation is F.gelu:
        expand, contract = layer.expand, layer.contract
        is_plain = all(type(part) is nn.Linear and part.bias is not None for part in (expand, contract))
        has_kernel = isinstance(vars(layer).get("dropout"), Swapped)
        if is_plain and has_kernel and not any(map(has_hooks, (expand, contract))):
            weights = expand.weight, expand.bias, contract.weight, contract.bias
            return FeedForward.apply(x_BQD.flatten(0, 1), *weights, dropout_p).unflatten(0, x_BQD.shape[:2])
    return Layer.feed_forward(layer, x_BQD, dropout_p)


def dropout(module: WithDropout, x: Tensor, dropout_p: float, plus: Tensor | None = None) -> Tensor:
    """Compute `WithDropout.dropout`. The kernel draws its own mask, from the same distribution."""
    if dropout_p and _takes(x) and (plus is None or plus.shape == x.shape):
        return HashedDropout.apply(x, plus, dropout_p, draw_key(dropout_p))
    return WithDropout.dropout(module, x, dropout_p, plus)


def _takes(x: Tensor) -> bool:
    is_eager = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    return is_eager and x.is_cpu and x.dtype == torch.float32


class _Gather(torch.autograd.Function):
    """Computes `gather` without saving its input, which PyTorch keeps only to read its shape."""

    @staticmethod
    def forward(context: Any, source: Tensor, index: Tensor) -> Tensor:
        context.save_for_backward(index)
        context.shape = source.shape
        return source.gather(-1, index)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.new_zeros(context.shape).scatter_add_(-1, context.saved_tensors[0], gradient), None
