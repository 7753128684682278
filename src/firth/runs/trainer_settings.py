"""Check the `trainer` and `callbacks` sections of a config, and fill in their automatic values."""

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
from firth.training.callbacks.health import DivergenceCheck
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
_COUNTS_OR_SHARES = ("limit_train_batches", "val_check_interval")
_COUNTS = (*_AUTOMATIC, *_COUNTS_OR_SHARES, "check_val_every_n_epoch", "accumulate_grad_batches")


def checked(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `trainer` section after Firth's checks. Lightning checks the rest when the Trainer is made."""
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
        elif name in _COUNTS:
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
    batches, accumulation = data.steps_per_epoch, settings.get("accumulate_grad_batches") or 1
    per_epoch = math.ceil(batches / accumulation)
    if settings["max_epochs"] is None and settings["max_steps"] is None:
        steps = family.default_steps(model, data, per_epoch)
        settings |= {"max_steps": steps} if steps % per_epoch else {"max_epochs": steps // per_epoch}
    if settings.get("overfit_batches"):
        data.repeat = _batch_count(settings["overfit_batches"], batches)
    limited = _batch_count(settings.get("limit_train_batches") or 1.0, batches)
    by_epochs = (settings["max_epochs"] or 0) * math.ceil(limited / accumulation)
    steps = min(filter(None, [settings["max_steps"], by_epochs]))

    defaults = {"log_every_n_steps": min(max(steps // 200, 1), 50)}
    defaults |= family.trainer_defaults(model, steps, device)
    interval = defaults.pop("val_check_interval", None)
    if interval and not settings.get("check_val_every_n_epoch"):
        defaults["val_check_interval"] = interval * accumulation  # Lightning counts batches, not steps
    settings |= {name: value for name, value in defaults.items() if settings.get(name) is None}
    interval = settings["val_check_interval"]
    if settings.get("check_val_every_n_epoch") and isinstance(interval, int) and interval > limited:
        raise FirthError(
            f"trainer.val_check_interval={interval} is more than the {limited} batches of an epoch. "
            "To count across epochs, leave trainer.check_val_every_n_epoch out."
        )
    return steps


def make_callbacks(config: Mapping[str, Any], trust_code: Trust) -> list[Callback]:
    """Instantiate the callbacks in the config, skipping the entries that are null."""
    if config.get("callbacks") is None:
        return []
    nodes, callbacks = section(config, "callbacks"), []
    if "_target_" in nodes:
        raise FirthError("Each callback needs a name of its own, as in callbacks.NAME._target_=CLASS.")
    for name, node in nodes.items():
        if node is None:
            continue
        callback = instantiate(f"callbacks.{name}", node, trust_code, any_class=True)
        if not isinstance(callback, Callback):
            raise FirthError(f"callbacks.{name} is a {node['_target_']}, which is not a lightning.Callback.")
        if isinstance(callback, LearningRateFinder | BatchSizeFinder):
            raise FirthError(
                f"callbacks.{name} cannot be used, because the schedule and a resume follow the settings in "
                "config.yaml. Compare settings in a sweep, as in: firth train -m model.lr=0.001,0.003,0.01"
            )
        callbacks.append(callback)
    if not any(isinstance(callback, DivergenceCheck) for callback in callbacks):
        callbacks.append(DivergenceCheck(enabled=False))  # otherwise the model would add an enabled one
    return callbacks


def quieten(is_rank_zero: bool) -> None:
    """Silence Lightning's tips and its notices about Firth's deliberate choices, and the logs of other ranks."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    logging.getLogger("lightning.pytorch.callbacks").setLevel(logging.INFO)  # the user asked for these
    warnings.filterwarnings("ignore", module=r"lightning\.")
    if not is_rank_zero:
        logging.getLogger("firth").setLevel(logging.ERROR)
        logging.getLogger("firth.corpus").setLevel(logging.INFO)  # any rank may prepare the corpus


def _batch_count(limit: float, batches: int) -> int:
    """Convert a limit, which is a count or a fraction of `batches`, to a number of batches."""
    count = int(limit * batches) if isinstance(limit, float) and limit <= 1 else min(int(limit), batches)
    if not count:
        raise FirthError(f"A share of {limit} leaves none of the {batches} batches of an epoch. Raise it.")
    return count
