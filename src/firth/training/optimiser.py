"""AdamW and its schedule, for pretraining and fine-tuning alike."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from lightning import LightningModule
from torch import nn


def adamw(
    model: LightningModule, lr: float, weight_decay: float, scales: Mapping[nn.Parameter, float] | None = None
) -> torch.optim.Optimizer:
    """Biases and norms do not decay. A parameter in `scales` learns at that share of the rate."""
    groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in model.named_parameters():
        decay = 0.0 if "bias" in name or "norm" in name else weight_decay
        groups[decay, (scales or {}).get(parameter, 1.0)].append(parameter)
    return torch.optim.AdamW(
        [{"params": own, "weight_decay": decay, "scale": scale} for (decay, scale), own in groups.items()],
        lr,
        eps=1e-6,
        fused=model.device.type != "mps",
    )


def warm_then_fall(step: int, steps: int, warmup: float) -> float:
    """The share of the full rate. It rises linearly over the share `warmup` of the run, and then falls to zero."""
    rising = round(warmup * steps)
    return min((step + 1) / (rising + 1), (steps - step) / max(steps - rising, 1))
