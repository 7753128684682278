"""The `trainer` and `callbacks` sections of a config: their checks, and their automatic values."""

import logging
import math
import warnings
from collections.abc import Mapping
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.plugins.precision.precision import _PRECISION_INPUT_STR_ALIAS_CONVERSION
from lightning.pytorch.callbacks import BatchSizeFinder, LearningRateFinder

from firth.config.instantiation import accepted_by, instantiate
from firth.config.settings import section
from firth.config.trust import Trust
from firth.core import checks
from firth.core.errors import FirthError
from firth.runs.families import family_of
from firth.training.callbacks.divergence import DivergenceCheck
from firth.training.data import CorpusData
from firth.training.module import BaseModule

_REFUSED = {
    "accelerator": "a resume must be able to change it. Set hardware.accelerator",
    "devices": "Firth starts the ranks itself. Set hardware.devices",
    "num_nodes": "Firth starts the ranks itself. Set hardware.nodes",
    "logger": "every run writes metrics.csv. Add loggers in the logger group",
    "callbacks": "every run has callbacks of its own. Add yours in the callbacks group",
    "default_root_dir": "all that a run writes belongs in its folder. Set run_dir",
    "barebones": "it turns off the log and the checkpoints that a run folder holds",
}
_AUTOMATIC = ("max_epochs", "max_steps", "log_every_n_steps", "val_check_interval")
_COUNTS = (
    "max_epochs",
    "max_steps",
    "log_every_n_steps",
    "check_val_every_n_epoch",
    "accumulate_grad_batches",
)
_COUNTS_OR_SHARES = ("limit_train_batches", "val_check_interval")


def checked(config: Mapping[str, Any]) -> dict[str, Any]:
    """Lightning checks the rest, when the Trainer is made."""
    settings = dict.fromkeys(_AUTOMATIC) | section(config, "trainer", accepted_by(Trainer))
    if refused := [name for name in settings if name in _REFUSED]:
        raise FirthError(f"trainer.{refused[0]} cannot be used, because {_REFUSED[refused[0]]}.")
    for name, value in settings.items():
        if value == -1 and (name.startswith(("max_", "limit_")) or name == "val_check_interval"):
            settings[name] = None  # Lightning's way to say "no limit"
        elif value is None or (name == "val_check_interval" and isinstance(value, str | Mapping)):  # a time
            continue
        elif name in _COUNTS_OR_SHARES and isinstance(value, float) and value <= 1:
            checks.number(f"trainer.{name}", value, positive=True)
        elif name in (*_COUNTS, *_COUNTS_OR_SHARES):
            checks.integer(f"trainer.{name}", value)
        elif name == "overfit_batches":
            checks.number(f"trainer.{name}", value)
    return settings


def precision(settings: Mapping[str, Any]) -> str:
    name = str(settings.get("precision") or "32-true")
    return _PRECISION_INPUT_STR_ALIAS_CONVERSION.get(name, name)


def resolve_defaults(settings: dict[str, Any], model: BaseModule, data: CorpusData, device: str) -> int:
    """Fill in the settings that are null, and return the number of steps in the run."""
    family = family_of(type(model))
    batches, in_a_step = data.steps_per_epoch, settings.get("accumulate_grad_batches") or 1
    per_epoch = math.ceil(batches / in_a_step)
    if settings["max_epochs"] is None and settings["max_steps"] is None:
        steps = family.default_steps(model, per_epoch)
        settings |= {"max_steps": steps} if steps % per_epoch else {"max_epochs": steps // per_epoch}
    if settings.get("overfit_batches"):
        data.repeat = _so_many(settings["overfit_batches"], batches)
    limited = _so_many(settings.get("limit_train_batches") or 1.0, batches)
    by_epochs = (settings["max_epochs"] or 0) * math.ceil(limited / in_a_step)
    steps = min(filter(None, [settings["max_steps"], by_epochs]))

    defaults = {"log_every_n_steps": min(max(steps // 200, 1), 50)}
    defaults |= family.trainer_defaults(model, steps, device)
    if interval := defaults.pop("val_check_interval", None):  # Lightning counts batches
        defaults |= (
            {} if settings.get("check_val_every_n_epoch") else {"val_check_interval": interval * in_a_step}
        )
    settings |= {name: value for name, value in defaults.items() if settings.get(name) is None}
    interval = settings["val_check_interval"]
    if settings.get("check_val_every_n_epoch") and isinstance(interval, int) and interval > limited:
        raise FirthError(
            f"trainer.val_check_interval={interval} is more than the {limited} batches of an epoch. "
            "To count across epochs, leave trainer.check_val_every_n_epoch out."
        )
    return steps


def make_callbacks(config: Mapping[str, Any], trust_code: Trust) -> list[Callback]:
    """An entry that is null is off."""
    if config.get("callbacks") is None:
        return []
    nodes, callbacks = section(config, "callbacks"), []
    if "_target_" in nodes:
        raise FirthError("Each callback needs a name of its own, as in callbacks.NAME._target_=CLASS.")
    for name, node in nodes.items():
        if node is not None:
            callbacks.append(instantiate(f"callbacks.{name}", node, trust_code, any_class=True))
            if not isinstance(callbacks[-1], Callback):
                raise FirthError(
                    f"callbacks.{name} is a {node['_target_']}, which is not a lightning.Callback."
                )
            if isinstance(callbacks[-1], LearningRateFinder | BatchSizeFinder):
                raise FirthError(
                    f"callbacks.{name} cannot be used, because the schedule and a resume follow the settings in "
                    "config.yaml. Compare settings in a sweep, as in: firth train -m model.lr=0.001,0.003,0.01"
                )
    if not any(isinstance(callback, DivergenceCheck) for callback in callbacks):
        callbacks.append(DivergenceCheck(enabled=False))  # or the model would add one
    return callbacks


def quieten(is_rank_zero: bool) -> None:
    """Lightning's notices are about choices that Firth makes on purpose, and its tips are adverts."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("lightning.pytorch.callbacks").setLevel(logging.INFO)  # the user asked for these
    warnings.filterwarnings("ignore", module=r"lightning\.")
    if not is_rank_zero:
        logging.getLogger("firth").setLevel(logging.ERROR)
        logging.getLogger("firth.corpus").setLevel(logging.INFO)  # any one rank may prepare it


def _so_many(limit: float, batches: int) -> int:
    """A number of batches, or a share of them."""
    count = int(limit * batches) if isinstance(limit, float) and limit <= 1 else min(int(limit), batches)
    if not count:
        raise FirthError(f"A share of {limit} leaves none of the {batches} batches of an epoch. Raise it.")
    return count
