"""One run, from its config to its result."""

import logging
import shutil
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from firth.core import checks
from firth.core.atomic import atomic_file
from firth.core.errors import FirthError
from firth.core.formats import write_json
from firth.core.settings import parameters
from firth.inference.folder import save
from firth.runs.checkpoints import AtomicCheckpointIO, Checkpoints
from firth.runs.examples import examples
from firth.runs.experiment import Experiment
from firth.runs.folder import RunFolder, check_free, locked, new_run
from firth.runs.history import History
from firth.runs.progress import ProgressReport
from firth.training.checkpoint import read_checkpoint

log = logging.getLogger(__name__)


def train(config: Mapping[str, Any]) -> RunFolder:
    """Whatever can be refused is refused before the folder exists, so that the same command can be mended."""
    run = _Run(config, trust_code=True)
    if run.experiment.run_dir:
        check_free(run.experiment.run_dir)
    run.prepare()
    name = type(run.model).__name__.lower()
    folder = new_run(run.experiment.run_dir, name, run.experiment.resolved_config())
    with locked(folder.path):
        run.finish(folder)
    return folder


def resume(folder: RunFolder, trust_code: bool) -> None:
    """Go on from the latest checkpoint, or from the start if there is none."""
    with locked(folder.path):
        run = _Run(folder.read_config(), trust_code)
        corpus, expected = run.experiment.corpus, folder.read_marker().get("corpus")
        if expected not in (None, corpus.fingerprint()):
            raise FirthError(
                f"The corpus has changed since this run began: {corpus.source.name}. "
                "Restore it, and any data or tokenizer setting in config.yaml, or start a new run."
            )
        checkpoint = _latest_checkpoint(folder)
        step = run.restore(checkpoint, folder.last_checkpoint) if checkpoint else 0
        del checkpoint  # Lightning reads its own copy
        run.prepare()
        if expected is None:  # a job of a sweep, on its first start
            folder.write_config(run.experiment.resolved_config())
        run.finish(folder, step)


def check_any(configs: Sequence[Mapping[str, Any]]) -> None:
    """A mistake that spoils every job of a sweep is refused before the sweep begins."""
    for config in configs[1:]:
        with suppress(FirthError):
            _Run(config, trust_code=True)
            return
    _Run(configs[0], trust_code=True)


def _latest_checkpoint(folder: RunFolder) -> dict[str, Any]:
    """Empty if there is none. A best checkpoint that is newer than the last takes its place."""
    paths = folder.last_checkpoint, folder.best_checkpoint
    last, best = (read_checkpoint(path) if path.exists() else {} for path in paths)
    if best.get("global_step", 0) <= last.get("global_step", 0):
        return last
    with folder.best_checkpoint.open("rb") as source, atomic_file(folder.last_checkpoint) as target:
        shutil.copyfileobj(source, target)
    return best


class _Run:
    def __init__(self, config: Mapping[str, Any], trust_code: bool) -> None:
        _quieten_lightning()
        self.experiment = experiment = Experiment(config, trust_code)
        self.model, self.data = experiment.model, experiment.data
        checks.choice("logger", experiment.section("logger", ["name"])["name"], ["csv"])
        self.checkpoints = Checkpoints(**experiment.section("checkpoint", parameters(Checkpoints)))
        self.history = History()

    def restore(self, checkpoint: Mapping[str, Any], path: Path) -> int:
        try:
            self.model.restore(checkpoint["state_dict"])
        except (KeyError, RuntimeError) as error:
            raise FirthError(f"{path} does not fit the model in config.yaml. Undo any edit to it.") from error
        log.info("Resuming from step %s", f"{checkpoint['global_step']:,}")
        return checkpoint["global_step"]

    def prepare(self) -> None:
        hardware = self.experiment.hardware
        hardware.settle(self.model.prefers_cpu())
        torch.set_num_threads(hardware.threads or 1)
        self.experiment.prepare()
        self.trainer = _trainer(self.experiment, self.history, self.checkpoints)
        self.model.check_trainer(self.trainer)

    def finish(self, folder: RunFolder, step: int = 0) -> None:
        model, data, trainer, store = self.model, self.data, self.trainer, self.experiment.corpus.store
        write_json(folder.marker, folder.read_marker() | {"corpus": store.fingerprint})
        self.checkpoints.folder = folder
        self.history.open(folder.metrics, step)
        size = f"{len(store.train):,} {model.token_name}"
        log.info("Training %s on %s: %s", type(model).__name__, size, model.outline())
        log.info("Run folder: %s", folder.path)
        if not len(store.val):
            log.warning(
                "No text is held out, so there will be no val/nll. A higher data.val_fraction gives one."
            )

        trainer.fit(model, datamodule=data, ckpt_path=folder.last_checkpoint if step else None)
        if model.validated_step != trainer.global_step:
            trainer.validate(model, datamodule=data, verbose=False)
        if not folder.model.exists():
            save(model, folder.model)
        write_json(folder.examples, examples(model, data))
        if len(store.test):
            if folder.best_checkpoint.exists():
                model.load_state_dict(read_checkpoint(folder.best_checkpoint)["state_dict"])
            trainer.test(model, datamodule=data, verbose=False)

        seconds, tokens = model.stopwatch.seconds, model.tokens_seen
        result = {"steps": trainer.global_step, "train_seconds": seconds, "tokens": tokens}
        write_json(folder.result, result | {"tokens_per_second": tokens / seconds} | model.scores)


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
