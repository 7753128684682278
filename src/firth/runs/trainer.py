"""Lightning's Trainer, set up for a run."""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint, ModelSummary, ProgressBar
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy, Strategy

from firth.config.instantiation import instantiate_all
from firth.config.trust import needs_trust
from firth.core.errors import FirthError, in_one_line
from firth.runs import trainer_settings
from firth.runs.builder import Experiment
from firth.runs.folder import RunFolder
from firth.runs.launch.placement import Placement, is_rank_zero
from firth.runs.start import Start
from firth.training.callbacks.checkpoints import AtomicCheckpointIO
from firth.training.callbacks.health import Loadable
from firth.training.callbacks.progress import ProgressReport
from firth.training.callbacks.resumption import Resumption

log = logging.getLogger(__name__)

# Lightning adds each kind of callback if its flag is on, and refuses that kind if the flag is off.
_ON_REQUEST = {
    "enable_checkpointing": Checkpoint,
    "enable_progress_bar": ProgressBar,
    "enable_model_summary": ModelSummary,
}


def make_trainer(experiment: Experiment, start: Start | None) -> Trainer:
    """Return the Trainer for a run. The user's loggers are attached later, once the run has a folder."""
    hardware, arguments = experiment.hardware, _arguments(experiment)
    continues_another = start is not None and start.of_another_run
    if start and continues_another and start.step >= experiment.steps:
        raise FirthError(
            f"{start.path} is already at step {start.step:,}, and this run has {experiment.steps:,}. "
            "Raise trainer.max_steps or trainer.max_epochs: they count from the start of the first run."
        )
    experiment.checkpoints.saves_at_start = experiment.needs_other_models and (not start or continues_another)
    callbacks: list[Callback] = [
        Loadable(rebuild=needs_trust(experiment.config)),
        experiment.checkpoints,
        Resumption(new_run=continues_another),
        *experiment.callbacks,
    ]
    flags = {key: any(isinstance(c, kind) for c in callbacks) for key, kind in _ON_REQUEST.items()}
    if is_rank_zero() and "enable_progress_bar" not in arguments and not flags["enable_progress_bar"]:
        callbacks.append(ProgressReport(experiment.family.unit))
    arguments = {**flags, **arguments}

    plugins = arguments.pop("plugins", [])
    plugins = plugins if isinstance(plugins, list) else [plugins]
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(AtomicCheckpointIO())
    # Naming the environment keeps Lightning from starting processes, and from acting on SLURM's variables.
    if (placement := Placement.current()) and placement.devices * placement.nodes > 1:
        # Without OMP_NUM_THREADS, Lightning would choose the number of threads anew.
        os.environ.update(placement.variables(), OMP_NUM_THREADS=str(hardware.threads))
        plugins.append(TorchElasticEnvironment())
        if arguments.get("strategy", "auto") in ("auto", "ddp", "ddp_find_unused_parameters_true"):
            # find_unused_parameters stops DDP from rebuilding its buckets, so a resume sums in the same order.
            timeout = timedelta(seconds=hardware.timeout)
            arguments["strategy"] = DDPStrategy(find_unused_parameters=True, timeout=timeout)
    else:
        plugins.append(LightningEnvironment())
    try:
        trainer = Trainer(
            accelerator=hardware.device,
            devices=hardware.devices or 1,
            num_nodes=hardware.nodes,
            logger=experiment.loggers.history,
            callbacks=callbacks,
            plugins=plugins,
            **arguments,
        )
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ImportError) as error:
        raise FirthError(f"Lightning refuses the trainer settings: {in_one_line(error)}") from error
    _check_strategy(trainer.strategy)
    if "precision" in arguments and trainer.precision != trainer_settings.precision(arguments):
        log.info("Using %s, since Lightning has no %s on a CPU", trainer.precision, arguments["precision"])
    # Lightning's SIGTERM handler saves nothing, and runs a collective operation inside the handler.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def use_folder(trainer: Trainer, experiment: Experiment, folder: RunFolder) -> None:
    """Direct the checkpoints and the profiler's output to the run folder."""
    checkpoints, profiler = experiment.checkpoints, trainer.profiler  # type: ignore[attr-defined]
    checkpoints.last_path, checkpoints.best_path = folder.last_checkpoint, folder.best_checkpoint
    checkpoints.how_to_resume = folder.how_to_resume() if is_rank_zero() else ""
    trainer._default_root_dir = str(folder.path)  # type: ignore[attr-defined]
    for callback in trainer.checkpoint_callbacks:  # Lightning's default would move with a logger's version
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = str((folder.path / "lightning_logs" / "checkpoints").resolve())
    if is_rank_zero() and experiment.trainer.get("profiler") and profiler.dirpath is None:
        profiler.dirpath, profiler.filename = folder.path, profiler.filename or "profile"


@contextmanager
def in_users_terms() -> Iterator[None]:
    """Raise a FirthError for the mistakes in the settings that show only once Lightning is running."""
    try:
        yield
    except MisconfigurationException as error:
        raise FirthError(f"Lightning refuses the settings: {in_one_line(error)}") from error
    except ModuleNotFoundError as error:
        raise FirthError(f"A package is missing: {in_one_line(error)}") from error
    except RuntimeError as error:
        if str(error).startswith("Early stopping conditioned on"):
            raise FirthError(in_one_line(error)) from error
        raise


def _arguments(experiment: Experiment) -> dict[str, Any]:
    """Return the Trainer's keyword arguments. The DataModule handles `overfit_batches` itself."""
    arguments: dict[str, Any] = {"num_sanity_val_steps": 0, "deterministic": experiment.deterministic}
    arguments |= {"max_epochs": -1, "max_steps": -1}
    for name, value in experiment.trainer.items():
        if value is not None and name != "overfit_batches":
            arguments[name] = instantiate_all(f"trainer.{name}", value, experiment.trust_code)
    if isinstance(arguments.get("val_check_interval"), int | str | dict):  # counted across epochs
        arguments.setdefault("check_val_every_n_epoch", None)
    if isinstance(seconds := arguments.get("max_time"), int | float):
        arguments["max_time"] = {"seconds": seconds}
    for split in ("val", "test"):  # Lightning refuses a share that comes to less than one batch
        if isinstance(share := arguments.get(key := f"limit_{split}_batches"), float) and 0 < share < 1:
            batches = len(experiment.data.held_out(split))
            ranks = (experiment.hardware.devices or 1) * experiment.hardware.nodes
            arguments[key] = share if share * math.ceil(batches / ranks) >= 1 else 1
    return arguments


def _check_strategy(strategy: Strategy) -> None:
    whole_model = isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
    if not whole_model or type(strategy).__name__.startswith("DeepSpeed"):
        raise FirthError(
            f"trainer.strategy cannot be {type(strategy).__name__}: each rank must hold the whole model."
        )
    if getattr(strategy, "_start_method", "popen") != "popen":
        raise FirthError("trainer.strategy cannot spawn or fork, because Firth starts the ranks. Use ddp.")
