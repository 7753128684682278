"""Replaces methods with the kernels that compute them.

A kernel is set as an attribute of one object, where it hides the method of the class. The class, its parameters
and its stored form do not change. A kernel falls back to the method for any input that it does not support.
"""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import nn

from firth.approximation import Approximation, NegativeSampling, Softmax
from firth.approximation.noise import Noise
from firth.fast import linear, native, rows, search, softmax
from firth.fast.guard import Swapped, changed
from firth.fast.transformer import dispatch
from firth.fast.word2vec import windows
from firth.training import RowAdagrad
from firth.transformer import Backbone, Layer, Tokens, TransformerXL
from firth.transformer.backbones.attention import RelativeAttention
from firth.transformer.backbones.rotary import RotaryAttention, RotaryLayer
from firth.transformer.backbones.streams import WithDropout
from firth.word2vec.row_sums import RowSums
from firth.word2vec.windows import WindowSampler

log = logging.getLogger(__name__)


class Kernel(NamedTuple):
    owner: type
    method: str
    function: Callable[..., Any]  # it takes the object, and then the method's arguments
    includes: tuple[str, ...] = ()  # the other methods whose work it does


KERNELS = [
    Kernel(RelativeAttention, "attend", dispatch.attend, ("at_distances",)),
    Kernel(RelativeAttention, "at_distances", dispatch.at_distances),
    Kernel(Layer, "feed_forward", dispatch.feed_forward),
    Kernel(nn.RMSNorm, "forward", dispatch.rms_norm),
    Kernel(RotaryAttention, "forward", dispatch.rotary_attention, ("rotate",)),
    Kernel(RotaryAttention, "rotate", dispatch.rotate),
    Kernel(RotaryLayer, "feed_forward", dispatch.gated_feed_forward),
    Kernel(nn.Linear, "forward", linear.forward),
    Kernel(Approximation, "scores", linear.scores),
    Kernel(WithDropout, "dropout", dispatch.dropout),
    Kernel(Softmax, "total_loss", softmax.total_loss, ("loss", "log_probs", "scores")),
    Kernel(Softmax, "log_prob", softmax.log_prob, ("log_probs", "scores")),
    Kernel(NegativeSampling, "log_prob", softmax.log_prob, ("log_probs", "scores")),
    Kernel(Approximation, "row_dots", rows.row_dots),
    Kernel(Noise, "count_at_most", search.count_at_most),
    Kernel(WindowSampler, "cut", windows.cut),
    Kernel(RowSums, "add", rows.add_gradient),
    Kernel(RowAdagrad, "add_rows", rows.add_rows_for),
]


def swap_kernels(owner: object) -> set[str]:
    """Give an object each kernel whose definition is unchanged. Return the names of the changed definitions."""
    changes = set()
    for kernel in KERNELS:
        if isinstance(owner, kernel.owner):
            if isinstance(vars(owner).get(kernel.method), Swapped):
                del vars(owner)[kernel.method]
            if name := changed(owner, kernel.method, *kernel.includes):
                changes.add(name)
            else:
                vars(owner)[kernel.method] = Swapped(kernel.function, owner)
    return changes


def accelerate(model: nn.Module) -> None:
    """Swap kernels into every part of a model. Each changed definition is reported once."""
    parts = [*model.modules(), getattr(model, "sampler", None)]
    reported = vars(model).setdefault("_changed_definitions", set())
    for name in sorted(set().union(*map(swap_kernels, parts)) - reported):
        log.info("%s has been changed, so it runs as it is written, without a kernel", name)
        reported.add(name)


def warm_up(model: nn.Module) -> None:
    """Run any backbone on two tokens on a CPU, so that Numba does not compile during the first step."""
    for backbone in model.modules():
        if isinstance(backbone, Backbone):
            native.keep_freed_memory()
        if isinstance(backbone, TransformerXL) and not getattr(model, "compile_layers", False):
            with torch.random.fork_rng(devices=[]), native.announced():
                output, _ = backbone(Tokens(*[torch.zeros(1, 2, dtype=torch.long)] * 2))
                if output.requires_grad:
                    trained = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
                    torch.autograd.grad(output.sum(), trained, allow_unused=True)
