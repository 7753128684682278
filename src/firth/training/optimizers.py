"""Makes the optimiser and the scheduler of a model.

Both are factories, such as `functools.partial(torch.optim.SGD, momentum=0.9)`. Each is given those of the
model's values that it has an argument for, and that the user has not set.
"""

import copy
import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from firth.config.instantiation import accepted_by
from firth.core.errors import FirthError, in_one_line
from firth.training.row_adagrad import RowAdagrad

Factory = Callable[..., Any]
Group = dict[str, Any]
_UNDECAYED = re.compile(r"bias|norm|backbone\.(network|transform)\..*(LayerNorm|ln_)")
BY_NAME: dict[str | None, Factory] = {
    None: torch.optim.AdamW,
    "adam": torch.optim.Adam,
    "sgd": torch.optim.SGD,
    "adagrad": RowAdagrad,
    "row_adagrad": RowAdagrad,  # as in the optimizer group
}


class Joint(Optimizer):
    """Two optimisers as one, since Lightning's automatic optimisation takes only one. Only the first is clipped."""

    def __init__(self, first: Optimizer, second: Optimizer) -> None:
        self.parts, self.split = (first, second), len(first.param_groups)
        super().__init__([*first.param_groups, *second.param_groups], first.defaults)

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        with torch.enable_grad():
            loss = closure() if closure else None
        groups = self.param_groups[: self.split], self.param_groups[self.split :]
        for part, own in zip(self.parts, groups, strict=True):
            part.param_groups, part.state = own, self.state  # loading a state replaces both objects
            part.step()
        return loss


def keywords_of(factory: object) -> dict[str, Any]:
    """Return the keyword arguments that a `functools.partial` already has."""
    return getattr(factory, "keywords", {})


def group_parameters(
    model: nn.Module,
    lr: float,
    weight_decay: float,
    scales: Mapping[nn.Parameter, float] | None = None,
    without: Sequence[Tensor] = (),
) -> list[Group]:
    """Return groups in which biases and norms do not decay, and `scales` multiplies a parameter's rate."""
    groups: dict[tuple[float, float], dict[str, nn.Parameter]] = defaultdict(dict)
    for name, parameter in model.named_parameters():
        decay = 0.0 if _UNDECAYED.search(name) else weight_decay
        if not any(parameter is other for other in without):
            groups[decay, (scales or {}).get(parameter, 1.0)][name] = parameter
    return [
        {"params": list(named.values()), "names": list(named), "weight_decay": decay, "lr": lr * scale}
        for (decay, scale), named in groups.items()
    ]


def make_optimizer(factory: Factory, groups: list[Group], lr: float, device: torch.device) -> Optimizer:
    kind, defaults = getattr(factory, "func", factory), dict[str, Any](lr=lr)
    if kind in (torch.optim.Adam, torch.optim.AdamW) and not keywords_of(factory).get("foreach"):
        defaults["fused"] = device.type != "mps"
    if kind is torch.optim.AdamW:
        defaults["eps"] = 1e-6  # as in XLNet's own code
    return _call("optimizer", factory, groups, defaults)


def make_scheduler(
    factory: Factory, optimizer: Optimizer, total_steps: float, **defaults: float
) -> dict[str, Any]:
    """Return a scheduler that steps after each step of the optimiser, as `configure_optimizers` gives it."""
    lengths = dict.fromkeys(["total_steps", "T_max", "num_training_steps"], total_steps)
    peaks = {"max_lr": [group["lr"] for group in optimizer.param_groups]}
    scheduler = _call("scheduler", factory, optimizer, lengths | peaks | defaults)
    config = {"scheduler": scheduler, "interval": "step"}
    if isinstance(scheduler, ReduceLROnPlateau):
        config |= {"monitor": "val/nll", "strict": False}  # there is none before the first validation
    return config


def configure_for_trial(model: LightningModule, steps: int = 1000, **settings: Any) -> Optimizer | None:
    """Return the optimiser that `configure_optimizers` would give under these settings, before there is a Trainer.

    The result is None if a subclass needs more from the Trainer than the length of the run.
    """
    trial: Any = copy.copy(model)
    vars(trial).update(settings)
    trial._trainer = SimpleNamespace(estimated_stepping_batches=steps, max_steps=steps, max_epochs=1)
    try:
        found = trial.configure_optimizers()
    except FirthError:
        raise
    except Exception:  # a real fault shows again once the Trainer asks
        return None
    while found and isinstance(found, dict | list | tuple):  # Lightning takes several forms
        found = found["optimizer"] if isinstance(found, dict) else found[0]
    return found or None


def clip_gradients(model: LightningModule, optimizer: Any, limit: float, algorithm: str | None) -> Tensor:
    """Clip the gradient, unless `limit` is 0, and return its norm before clipping.

    Lightning's own clipping refuses a fused optimiser under mixed precision, and reports no norm.
    """
    scaler = getattr(model.trainer.precision_plugin, "scaler", None)
    if scaler and getattr(optimizer, "_step_supports_amp_scaling", False):  # which Lightning leaves scaled
        scaler.unscale_(optimizer)
    by_value = algorithm == "value"
    weights = list(model.parameters())
    if isinstance(optimizer, Joint):
        groups = optimizer.param_groups[: optimizer.split]
        weights = [weight for group in groups for weight in group["params"]]
    norm = nn.utils.clip_grad_norm_(weights, limit if limit and not by_value else math.inf)
    if limit and by_value:
        nn.utils.clip_grad_value_(weights, limit)
    return norm


def _call(name: str, factory: Factory, first: object, defaults: Mapping[str, Any]) -> Any:
    open_keys = set(accepted_by(factory)) - set(keywords_of(factory))
    try:
        return factory(first, **{key: value for key, value in defaults.items() if key in open_keys})
    except FirthError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise FirthError(f"Cannot make the {name}: {in_one_line(error)}") from error
