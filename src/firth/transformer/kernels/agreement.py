"""Lets a kernel run only where it computes what the formula does, so that an edit to a formula takes effect.

Each layer runs both ways on random vectors, small and large, under a mask from the real batch. The outputs and
all the gradients must agree. The check is repeated when the rows get longer, since an edit may matter only then.
"""

import logging
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from firth.kernels import compiling
from firth.transformer import kernels

log = logging.getLogger(__name__)

_QUERIES, _SIZES, _TOLERANCE = 16, (1.0, 6.0), 1e-3


class KernelCheck:
    def __init__(self) -> None:
        self.keys = 0  # the most that it has tried
        self.refused: set[tuple[str, int]] = set()  # a formula, and the depth of its layer

    def __call__(self, layers: Iterable[Any], inputs: Any, expect_feed_forward: bool) -> None:
        """Set each module's `kernel_agrees`. `inputs` are the AttentionInputs of a batch."""
        _, queries, keys = inputs.masked_BQK.shape
        if keys <= self.keys or not inputs.keys_in_a_row or torch.is_inference_mode_enabled():
            return
        self.keys, reported = keys, {name for name, _ in self.refused}
        inputs = inputs.sample(slice(1), _spread(queries))
        # The hooks keep the probes out of any activation checkpoint that surrounds this call.
        plain = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach)
        with torch.random.fork_rng(devices=[]), torch.enable_grad(), plain, compiling.announced():
            for depth, layer in enumerate(layers):
                if ("attention", depth) not in self.refused and not _attention_agrees(
                    layer.attention, inputs
                ):
                    self.refused.add(("attention", depth))
                if not (expect_feed_forward and kernels.are_plain(layer.expand, layer.contract)):
                    layer.kernel_agrees = False
                elif ("feed-forward", depth) not in self.refused and not _feed_forward_agrees(layer):
                    self.refused.add(("feed-forward", depth))
        for name in sorted({name for name, _ in self.refused} - reported):
            log.warning(
                "The %s kernel does not compute this model's formula, so the formula runs instead", name
            )


def _spread(queries: int) -> slice:
    """A few of them, up to the last."""
    step = -(-queries // _QUERIES)
    return slice((queries - 1) % step, None, step)


def _attention_agrees(attention: Any, inputs: Any) -> bool:
    (_, queries, keys), dim = inputs.masked_BQK.shape, inputs.sinusoid_RD.shape[1]

    def run(size: float, dropout_p: float = 0.0) -> list[Tensor]:
        x_BQD, content_BKD = ((size * torch.randn(1, n, dim)).requires_grad_() for n in (queries, keys))
        return [attention.forward(x_BQD, content_BKD, inputs, dropout_p), x_BQD, content_BKD]

    def drops() -> list[Tensor]:
        """The two draw different masks, so only this compares: whether dropout changes anything."""
        outputs = [_seeded(lambda p=p: run(1, p))[0] for p in (0.0, 0.5)]  # type: ignore[misc]
        return [torch.tensor(float(torch.equal(*outputs)))]

    return _agree(attention, [lambda size=size: run(size) for size in _SIZES] + [drops])


def _feed_forward_agrees(layer: Any) -> bool:
    def run(size: float, dropout_p: float) -> list[Tensor]:
        x_BQD = (size * torch.randn(1, _QUERIES, layer.expand.in_features)).requires_grad_()
        return [layer.feed_forward(x_BQD, dropout_p), x_BQD]

    return _agree(layer, [lambda: run(_SIZES[0], 0.5), lambda: run(_SIZES[1], 0.0)])


def _agree(module: nn.Module, probes: list[Callable[[], list[Tensor]]]) -> bool:
    """A probe returns an output and then its inputs. The verdict stays in the module."""

    def outcome(probe: Callable[[], list[Tensor]], kernel: bool) -> list[Tensor]:
        module.kernel_agrees = kernel  # type: ignore[assignment]
        output, *arguments = _seeded(probe)
        if not output.requires_grad:
            return [output]
        wanted = [*arguments, *(parameter for parameter in module.parameters() if parameter.requires_grad)]
        direction = _seeded(lambda: torch.randn_like(output))
        return [output.detach(), *torch.autograd.grad(output, wanted, direction, materialize_grads=True)]

    expected = [outcome(probe, kernel=False) for probe in probes]
    try:
        agrees = all(map(_close, expected, (outcome(probe, kernel=True) for probe in probes)))
    except Exception:  # an edit may have changed what the kernel is given
        agrees = False
    module.kernel_agrees = agrees  # type: ignore[assignment]
    return agrees


def _close(expected: list[Tensor], found: list[Tensor]) -> bool:
    """A gradient that should be zero is rounding noise, and is judged beside the largest one."""
    floor = max(float(tensor.norm()) for tensor in expected) * 1e-2
    return len(expected) == len(found) and all(
        (a - b).norm() <= _TOLERANCE * max(float(a.norm()), floor if at else 0)
        for at, (a, b) in enumerate(zip(expected, found, strict=True))
    )


def _seeded(work: Callable[[], Any]) -> Any:
    torch.default_generator.manual_seed(0)
    return work()
