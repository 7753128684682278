"""Replacements for the methods of a Transformer. Each falls back to the method if no kernel supports its input."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from firth.fast.guard import Swapped, has_hooks
from firth.fast.linear import FEW_ROWS
from firth.fast.transformer import rotary, rotary_decoding
from firth.fast.transformer.attention import Attend, are_consecutive
from firth.fast.transformer.decoding import attend_few
from firth.fast.transformer.dropout import HashedDropout
from firth.fast.transformer.feed_forward import FeedForward
from firth.fast.transformer.scalar import draw_key
from firth.transformer.backbones.attention import AttentionInputs, RelativeAttention
from firth.transformer.backbones.cache import DERIVED
from firth.transformer.backbones.rotary import RotaryAttention, RotaryInputs, RotaryLayer
from firth.transformer.backbones.streams import WithDropout
from firth.transformer.backbones.transformer_xl import Layer

_FEW_QUERIES, _MANY = 8, 1 << 14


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


def rms_norm(norm: nn.RMSNorm, x: Tensor) -> Tensor:
    """Compute `nn.RMSNorm.forward`."""
    weight = norm.weight
    if _takes(x) and norm.eps and weight is not None and weight.shape == x.shape[-1:]:
        if x.numel() >= _MANY:
            return rotary.RMSNorm.apply(x, weight, norm.eps)
        if _is_decoding(x):
            return rotary_decoding.rms_norm(norm, x)
    return nn.RMSNorm.forward(norm, x)


def rotary_attention(
    attention: RotaryAttention, x_BQD: Tensor, content_BKD: Tensor, inputs: RotaryInputs
) -> Tensor:
    """Compute `RotaryAttention.forward`, with a kernel for a step of decoding."""
    layers = attention.query, attention.key, attention.value, attention.output
    has_arrays = inputs.cache is not None and inputs.mask is not None
    if has_arrays and _is_decoding(x_BQD) and _is_decoding(content_BKD) and _are_plain(*layers):
        return rotary_decoding.attention(attention, x_BQD, content_BKD, inputs)
    return RotaryAttention.forward(attention, x_BQD, content_BKD, inputs)


def rotate(attention: RotaryAttention, x_BQHE: Tensor, turn_2BQ1E: Tensor) -> Tensor:
    """Compute `RotaryAttention.rotate`."""
    rows, queries, _, width = x_BQHE.shape
    if (
        _takes_many(x_BQHE)
        and turn_2BQ1E.shape == (2, rows, queries, 1, width)
        and not turn_2BQ1E.requires_grad
    ):
        return rotary.Rotate.apply(x_BQHE, turn_2BQ1E.float(), 1.0)
    return RotaryAttention.rotate(attention, x_BQHE, turn_2BQ1E)


def gated_feed_forward(layer: RotaryLayer, x_BQD: Tensor) -> Tensor:
    """Compute `RotaryLayer.feed_forward`."""
    if _is_decoding(x_BQD) and _are_plain(layer.gate, layer.expand, layer.contract):
        return rotary_decoding.feed_forward(layer, x_BQD)
    if _takes_many(x_BQD):
        return layer.contract(
            rotary.SwiGLU.apply(*torch.broadcast_tensors(layer.gate(x_BQD), layer.expand(x_BQD)))
        )
    return RotaryLayer.feed_forward(layer, x_BQD)


def dropout(module: WithDropout, x: Tensor, dropout_p: float, plus: Tensor | None = None) -> Tensor:
    """Compute `WithDropout.dropout`. The kernel draws its own mask, from the same distribution."""
    if dropout_p and _takes(x) and (plus is None or plus.shape == x.shape):
        return HashedDropout.apply(x, plus, dropout_p, draw_key(dropout_p))
    return WithDropout.dropout(module, x, dropout_p, plus)


def _takes(x: Tensor) -> bool:
    is_eager = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
    return is_eager and x.is_cpu and x.dtype == torch.float32


def _takes_many(x: Tensor) -> bool:
    """Return whether the input is large enough to repay the call of an elementwise kernel."""
    return _takes(x) and x.numel() >= _MANY


def _is_decoding(x: Tensor) -> bool:
    """Return whether these are the few vectors of a step of decoding."""
    is_few = _takes(x) and 0 < x.numel() <= FEW_ROWS * x.shape[-1]
    return is_few and DERIVED.get() is not None and torch.is_inference_mode_enabled()


def _are_plain(*layers: nn.Module) -> bool:
    """Return whether a kernel may read the weights of these linear layers, and not call them."""
    return all(
        type(layer) is nn.Linear
        and isinstance(vars(layer).get("forward"), Swapped)
        and not has_hooks(layer)
        and layer.weight.dtype == torch.float32
        for layer in layers
    )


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
