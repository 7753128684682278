"""Compiled forms of the Transformer's parts, for float32 on a CPU. Elsewhere, the plain formulas run.

On a CPU, a pass over a large array costs as much as a hundred multiplications for each element. Each kernel
takes one pass where PyTorch takes several. The tests compare them with the formulas.
"""

import torch
from torch import Tensor, nn


def apply_to(x: Tensor) -> bool:
    plain = torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    return x.is_cpu and x.dtype == torch.float32 and not plain


def are_plain(*layers: nn.Module) -> bool:
    """A kernel reads a layer's weights, and would pass over an adapter in its place or a hook on it."""
    return all(
        type(own) is nn.Linear and not (own._forward_hooks or own._forward_pre_hooks) for own in layers
    )
