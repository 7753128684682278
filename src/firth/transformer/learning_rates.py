"""The default learning rates of a Transformer, which depend on its optimiser and its width."""

import logging

from lightning import LightningModule

from firth.training.muon import Muon
from firth.training.optimizers import configure_for_trial

log = logging.getLogger(__name__)

_TINY_WIDTH = 128  # the width at which the rates were tuned


def uses_muon(model: LightningModule) -> bool:
    """Return whether `configure_optimizers` gives Muon. A subclass may make its own optimiser."""
    return isinstance(configure_for_trial(model, lr=1.0), Muon)


def from_scratch(dim: int, muon: bool) -> float:
    """Return the peak rate for a new model."""
    share = min(1, _TINY_WIDTH / dim)
    return round(0.015 * share**0.5, 4) if muon else 2e-3 * share


def continued(dim: int, muon: bool) -> float:
    """Return the peak rate for a trained model, which falls faster with the width."""
    return from_scratch(_TINY_WIDTH, muon) * min(1, _TINY_WIDTH / dim) ** 2


def warn_if_too_low_for_muon(lr: float, dim: int) -> None:
    if lr < min((default := from_scratch(dim, muon=True)) / 4, continued(dim, muon=True)):
        warning = f"Warning: a rate of {lr:g} is low for Muon, whose default at this width is {default:g}."
        log.warning("%s If you meant it for AdamW, add optimizer=adamw.", warning)
