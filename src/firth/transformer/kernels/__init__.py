"""Compiled forms of the Transformer's parts, for training in float32 on a CPU. Elsewhere, the formulas run.

On a CPU, a pass over a large array costs as much as a hundred multiplications for each element. Each kernel
takes one pass where PyTorch takes several. `agreement.py` compares them with the formulas as training starts.
"""

import torch
from torch import Tensor, nn

from firth.kernels.linear import Linear


def apply_to(x: Tensor) -> bool:
    plain = torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    return x.is_cpu and x.dtype == torch.float32 and not plain


def may_replace(module: nn.Module, x: Tensor) -> bool:
    """Whether a kernel may take the place of the module's formula, on this input."""
    return module.training and bool(module.kernel_agrees) and apply_to(x)


def are_plain(*layers: nn.Module) -> bool:
    """A kernel reads a layer's weights, and would pass over an adapter in its place or a hook on it."""
    return all(
        type(layer) in (Linear, nn.Linear)
        and layer.bias is not None
        and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
        for layer in layers
    )
