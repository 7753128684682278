"""Lightning's Trainer, set up for a run."""

import logging
import os
import warnings
from datetime import timedelta
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.fabric.plugins.environments.torchelastic import TorchElasticEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.strategies import DDPStrategy

from firth.core.errors import FirthError
from firth.runs.checkpoints import AtomicCheckpointIO
from firth.runs.experiment import Experiment
from firth.runs.placement import Placement


def make_trainer(
    experiment: Experiment, placement: Placement | None, logger: Logger, callbacks: list[Callback]
) -> Trainer:
    hardware = experiment.hardware
    settings: dict[str, Any] = {"num_sanity_val_steps": 0, "deterministic": experiment.deterministic}
    settings |= {name: value for name, value in experiment.trainer.items() if name != "overfit_batches"}
    settings |= {limit: settings[limit] or -1 for limit in ("max_epochs", "max_steps")}
    if settings["val_check_interval"]:  # counted across epochs
        settings.setdefault("check_val_every_n_epoch", None)

    # Naming the environment keeps Lightning from starting processes, and from acting on SLURM's variables.
    environment: Any = LightningEnvironment()
    if placement and placement.devices * placement.nodes > 1:
        # Without the last, Lightning would choose the number of threads anew.
        os.environ.update(placement.variables(), OMP_NUM_THREADS=str(hardware.threads))
        environment = TorchElasticEnvironment()
        # Otherwise DDP regroups the gradients after one step, and a resumed run would add them in another order.
        settings["strategy"] = DDPStrategy(
            find_unused_parameters=True, timeout=timedelta(seconds=hardware.timeout)
        )
    try:
        trainer = Trainer(
            accelerator=hardware.device,
            devices=hardware.devices or 1,
            num_nodes=hardware.nodes,
            logger=logger,
            callbacks=callbacks,
            plugins=[AtomicCheckpointIO(), environment],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **settings,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise FirthError(f"Lightning refuses the trainer settings: {error}") from error
    # Its handler of SIGTERM saves nothing, and runs a collective operation inside the signal.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def quieten_lightning() -> None:
    """Its notices are about choices that Firth makes on purpose, and its tips are adverts."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
