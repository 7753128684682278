"""One run, from its config to its result."""

import logging
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from firth.core import checks
from firth.core.errors import FirthError
from firth.core.formats import write_json
from firth.core.settings import parameters
from firth.inference.folder import save
from firth.runs.checkpoints import AtomicCheckpointIO, Checkpoints
from firth.runs.examples import examples
from firth.runs.experiment import Experiment
from firth.runs.folder import RunFolder, check_free, claim
from firth.runs.history import History
from firth.runs.progress import ProgressReport
from firth.training.checkpoint import read_checkpoint

log = logging.getLogger(__name__)


def train(config: Mapping[str, Any]) -> RunFolder:
    """Whatever can be refused is refused before the folder exists, so that the same command can be mended."""
    _quieten_lightning()
    experiment = Experiment(config, trust_code=True)
    model, data, hardware = experiment.model, experiment.data, experiment.hardware
    checks.choice("logger", experiment.section("logger", ["name"])["name"], ["csv"])
    checkpoints = Checkpoints(**experiment.section("checkpoint", parameters(Checkpoints)))
    if experiment.run_dir:
        check_free(experiment.run_dir)
    hardware.settle(model.prefers_cpu())
    torch.set_num_threads(hardware.threads or 1)

    experiment.prepare()
    history = History()
    trainer = _trainer(experiment, history, checkpoints)
    model.check_trainer(trainer)
    name = type(model).__name__
    folder = checkpoints.folder = claim(experiment.run_dir, name.lower())
    history.path = folder.metrics
    folder.write_config(experiment.resolved_config() | {"run_dir": str(folder.path)})

    store = experiment.corpus.store
    log.info("Training %s on %s %s: %s", name, f"{len(store.train):,}", model.token_name, model.outline())
    log.info("Run folder: %s", folder.path)
    if not len(store.val):
        log.warning("No text is held out, so there will be no val/nll. A higher data.val_fraction gives one.")
    trainer.fit(model, datamodule=data)
    steps = trainer.global_step
    if model.validated_step != steps:
        trainer.validate(model, datamodule=data, verbose=False)
    save(model, folder.model)
    write_json(folder.examples, examples(model, data))
    if len(store.test):
        if folder.best_checkpoint.exists():
            model.load_state_dict(read_checkpoint(folder.best_checkpoint)["state_dict"])
        trainer.test(model, datamodule=data, verbose=False)

    seconds = model.stopwatch.seconds
    speed = {"steps": steps, "train_seconds": seconds, "tokens_per_second": model.tokens_seen / seconds}
    write_json(folder.result, speed | {"tokens": model.tokens_seen} | model.scores)
    return folder


def _trainer(experiment: Experiment, history: History, checkpoints: Checkpoints) -> Trainer:
    settings: dict[str, Any] = {"num_sanity_val_steps": 0} | experiment.trainer
    settings |= {limit: settings[limit] or -1 for limit in ("max_epochs", "max_steps")}
    if settings["val_check_interval"]:  # counted across epochs
        settings.setdefault("check_val_every_n_epoch", None)
    try:
        return Trainer(
            accelerator=experiment.hardware.device,
            devices=experiment.hardware.devices,
            logger=history,
            callbacks=[ProgressReport(), checkpoints],
            plugins=AtomicCheckpointIO(),
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **settings,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise FirthError(f"Lightning refuses the trainer settings: {error}") from error


def _quieten_lightning() -> None:
    """Its notices are about choices that Firth makes on purpose, and its tips are adverts."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module=r"lightning\.")
