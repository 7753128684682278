"""Makes training continue exactly from a checkpoint."""

import logging
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from lightning import Callback, Trainer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from firth.core.errors import FirthError
from firth.storage import migrate
from firth.storage.checkpoint import describe_optimizer
from firth.training.schedules import Schedule

if TYPE_CHECKING:
    from firth.training.module import BaseModule

log = logging.getLogger(__name__)

_STAGES = ("ready", "started", "processed", "completed")  # by which Lightning counts batches and epochs


class Resumption(Callback):
    """Adjusts a checkpoint before Lightning loads it.

    With `new_run`, only the weights, the optimiser's state, the step and the position in the data carry over.
    """

    def __init__(self, new_run: bool = False) -> None:
        self.new_run = new_run
        self._checkpoint: dict[str, Any] | None = None

    def on_load_checkpoint(self, trainer: Trainer, model: "BaseModule", checkpoint: dict[str, Any]) -> None:
        migrate.checkpoint(checkpoint)
        if trainer.state.fn != "fit":
            return
        if not np.array_equal(checkpoint["state_dict"]["counts_V"].cpu(), model.data.counts()):
            raise FirthError(
                "The checkpoint was trained on other tokens or labels than this data gives. Use the data and the "
                "settings of its run. CHANGELOG.md lists the settings that read files as earlier releases did."
            )
        self._checkpoint = checkpoint
        if self.new_run:  # the other callbacks' best scores, patience and clocks belong to the earlier run
            checkpoint["callbacks"] = {"Throughput": checkpoint["callbacks"]["Throughput"]}
        elif (ranks := checkpoint["firth"]["ranks"]) != trainer.world_size:
            change = f"the number of ranks has changed from {ranks} to {trainer.world_size}"
            log.warning("Warning: %s, so this resume is not exact. The batches stay the same.", change)

    def on_fit_start(self, trainer: Trainer, model: "BaseModule") -> None:
        """Fit the checkpoint to the optimisers, which exist by now, before Lightning loads their state."""
        if (checkpoint := self._checkpoint) is None:
            return
        self._checkpoint = None
        _start_between_batches(trainer, checkpoint)
        kinds = [type(optimizer).__name__ for optimizer in trainer.optimizers]
        is_other = kinds != [stored["kind"] for stored in checkpoint["firth"]["optimizers"]]
        if self.new_run or is_other or len(checkpoint["lr_schedulers"]) != len(trainer.lr_scheduler_configs):
            for config in trainer.lr_scheduler_configs:
                steps = checkpoint["global_step" if config.interval == "step" else "epoch"]
                _fast_forward(config.scheduler, steps // config.frequency)
            checkpoint["lr_schedulers"] = []
            checkpoint["optimizer_states"] = list(_under_new_settings(trainer, model, checkpoint))


def _under_new_settings(
    trainer: Trainer, model: "BaseModule", checkpoint: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield a state for each optimiser, with its present groups and the stored state of each parameter."""
    stored = list(zip(checkpoint["firth"]["optimizers"], checkpoint["optimizer_states"], strict=True))
    for number, optimizer in enumerate(trainer.optimizers):
        now, fresh = describe_optimizer(optimizer, model), optimizer.state_dict()
        then, saved = stored[number] if number < len(stored) else ({"kind": None}, {})
        if then["kind"] == now["kind"] and (then["parameters"] or _sizes(saved) == _sizes(fresh)):
            names = then["parameters"] or now["parameters"]
            by_name = {names[place]: state for place, state in saved["state"].items()}
            fresh["state"] = {at: by_name[key] for at, key in enumerate(now["parameters"]) if key in by_name}
        else:
            log.warning("Warning: the checkpoint is of another optimiser, so %s starts afresh.", now["kind"])
        yield fresh


def _sizes(state: dict[str, Any]) -> list[int]:
    return [len(group["params"]) for group in state["param_groups"]]


def _fast_forward(scheduler: Any, steps: int) -> None:
    if isinstance(scheduler, Schedule):
        scheduler.load_state_dict({"last_epoch": steps})
    elif not isinstance(scheduler, ReduceLROnPlateau):
        with warnings.catch_warnings(action="ignore"):  # that the optimiser has not stepped
            for _ in range(steps):
                scheduler.step()


def _start_between_batches(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Set Lightning's counters anew from the numbers of batches and steps.

    The stored counters depend on the hook that saved them, so Lightning could repeat or skip a batch.
    """
    fit_loop, epoch_loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    fit_loop.setup_data()
    state, step = checkpoint["loops"]["fit_loop"], checkpoint["global_step"]
    batches = state["epoch_loop.batch_progress"]["total"]["processed"]
    epoch, batch = divmod(batches, int(trainer.num_training_batches))
    begun = epoch + 1 if batch or state["epoch_progress"]["total"]["started"] > epoch else epoch
    epochs = dict(zip(_STAGES, (begun, begun, epoch, epoch), strict=True))
    state["epoch_progress"], checkpoint["epoch"] = {"total": epochs, "current": epochs}, epoch
    for name, total, current in (("batch_progress", batches, batch), ("val_loop.batch_progress", 0, 0)):
        counts = {"total": dict.fromkeys(_STAGES, total), "current": dict.fromkeys(_STAGES, current)}
        state[f"epoch_loop.{name}"] = counts | {"is_last_batch": False}
    state["epoch_loop.state_dict"]["_batches_that_stepped"] = step
    steps = {"ready": step, "completed": step}
    state["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]["total"] = steps
    state["epoch_loop.manual_optimization.optim_step_progress"]["total"] = steps

    def on_run_start(fetcher: Any) -> None:
        del epoch_loop.on_run_start
        epoch_loop.on_run_start(fetcher)
        for loop in (fit_loop, epoch_loop, epoch_loop.val_loop):
            loop.on_iteration_done()

    epoch_loop.on_run_start = on_run_start  # type: ignore[method-assign, assignment]
