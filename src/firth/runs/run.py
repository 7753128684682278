"""Take one run from its config to its result. Every rank runs this code, and only rank 0 writes files."""

import logging
import math
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from firth.config.trust import Trust
from firth.core.devices import describe
from firth.core.errors import FirthError
from firth.corpus.mixture import epochs_of
from firth.io.atomic import remove_leftovers
from firth.io.formats import write_json
from firth.runs.builder import Experiment
from firth.runs.claiming import check_free, locked, new_run
from firth.runs.code import code_record
from firth.runs.edits import fixed_settings, refuse_edits, up_to_date
from firth.runs.folder import RunFolder
from firth.runs.inputs import drop_inputs
from firth.runs.launch.placement import Placement, is_rank_zero
from firth.runs.report import write_report
from firth.runs.report.embedding_map import embedding_map
from firth.runs.start import Start, latest_checkpoint, read_ckpt_path, start_from, start_in_folder
from firth.runs.trainer import in_users_terms, make_trainer, use_folder
from firth.storage.checkpoint import read_checkpoint
from firth.storage.folder import save
from firth.storage.integrity import is_whole
from firth.tracking import Findings
from firth.training.callbacks import MetricsLog, Throughput

log = logging.getLogger(__name__)

_TRACKED_TOKENS = 1000
Notify = Callable[[RunFolder], object]  # rank 0 calls it with the run folder before training starts


def train(config: Mapping[str, Any], trust_code: Trust, notify: Notify | None = None) -> RunFolder:
    """Train a new run. Checks come before the folder is created, so that a corrected command can reuse it."""
    experiment = Experiment(config, trust_code)
    if is_rank_zero() and experiment.run_dir:
        check_free(experiment.run_dir)
    start = _prepare_new(experiment, Placement.current())
    trainer = make_trainer(experiment, start)
    folder = RunFolder(Path())  # the other ranks write nothing, and never learn the real path
    if is_rank_zero():
        name = type(experiment.model).__name__.lower()
        folder = new_run(experiment.run_dir, name, experiment.resolved_config())
    with locked(folder.path) if is_rank_zero() else nullcontext():
        fit(experiment, trainer, folder, start, notify)
    return folder


def config_to_store(config: Mapping[str, Any], trust_code: Trust) -> dict[str, Any]:
    """Prepare a run without starting it, and return the config that its folder would hold."""
    experiment = Experiment(config, trust_code)
    hardware = experiment.hardware
    placement = Placement.current() or Placement(0, 0, hardware.ranks_here(), hardware.nodes, "", 0)
    _prepare_new(experiment, placement)
    return experiment.resolved_config()


def _prepare_new(experiment: Experiment, placement: Placement | None) -> Start | None:
    given = read_ckpt_path(experiment)
    experiment.read_init_from()
    start = start_from(experiment, given)
    del given  # its tensors are large
    experiment.prepare(placement)
    return start


def resume(
    folder: RunFolder, trust_code: Trust, changes: Mapping[str, Any], notify: Notify | None = None
) -> None:
    """Resume a run from its latest checkpoint. `changes` holds new values for the keys of `hardware`."""
    with locked(folder.path) if is_rank_zero() else nullcontext():
        config, marker = up_to_date(folder, trust_code, changes)
        experiment = Experiment(config, trust_code)
        latest = latest_checkpoint(experiment, folder)
        given = None if latest else read_ckpt_path(experiment)
        experiment.restore_inherited(latest)
        if marker.get("corpus") not in (None, experiment.corpus.fingerprint()):
            raise FirthError(
                f"The corpus has changed since this run began: {experiment.corpus.source.name}. "
                "Restore it, and any data or tokenizer setting in config.yaml, or start a new run."
            )
        if latest:
            refuse_edits(folder, config, marker, latest[1])
        start = start_in_folder(experiment, latest) if latest else start_from(experiment, given)
        del latest, given  # their tensors are large
        experiment.prepare(Placement.current())
        trainer = make_trainer(experiment, start)
        if is_rank_zero():
            remove_leftovers(folder.path)
            remove_leftovers(folder.last_checkpoint.parent)
            if (config := experiment.resolved_config()) != folder.read_config():
                folder.write_config(config)  # after a job's first start, new hardware or a migration
            write_json(folder.marker, marker)
        fit(experiment, trainer, folder, start, notify)


def fit(
    experiment: Experiment, trainer: Trainer, folder: RunFolder, start: Start | None, notify: Notify | None
) -> None:
    """Train, validate, save the model, test it, and write the result."""
    model, data = experiment.model, experiment.data
    use_folder(trainer, experiment, folder)
    if notify and is_rank_zero():
        notify(folder)
    recording = _recording(experiment, trainer, folder, start) if is_rank_zero() else nullcontext()
    with experiment.checkpoints.stop, recording, in_users_terms():
        trainer.fit(model, datamodule=data, ckpt_path=start.path if start else None)
        if trainer.global_step < experiment.steps and not trainer.fast_dev_run:  # type: ignore[attr-defined]
            reason = getattr(trainer.early_stopping_callback, "stopping_reason_message", None)
            reason = reason or "A callback or trainer.max_time asked for it."
            log.info("Stopped early, at step %s of %s. %s", trainer.global_step, experiment.steps, reason)
        if MetricsLog.of(trainer).validated_step != trainer.global_step:
            trainer.validate(model, datamodule=data, verbose=False)
        if is_rank_zero():
            if experiment.family.keeps_best and folder.best_checkpoint.exists():
                _take_best(experiment, folder)
            if not folder.model.exists():
                save(model, folder.model)
        if len(experiment.corpus.store.test):
            trainer.test(model, datamodule=data, verbose=False)  # the other ranks get rank 0's weights
        if is_rank_zero():
            _conclude(experiment, folder, trainer)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@contextmanager
def _recording(
    experiment: Experiment, trainer: Trainer, folder: RunFolder, start: Start | None
) -> Iterator[None]:
    """Describe the run in its marker and in the log, and keep its loggers open."""
    model, store = experiment.model, experiment.corpus.store
    marker = {"id": secrets.token_hex(6)} | folder.read_marker() | {"corpus": store.fingerprint}
    marker["settings"] = fixed_settings(folder.read_config())
    size, device = f"{len(store.train):,} {experiment.family.unit}", describe(trainer.strategy.root_device)
    times = f"{trainer.world_size} \N{MULTIPLICATION SIGN} " if trainer.world_size > 1 else ""
    marker["about"] = {
        "model": type(model).__name__,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "corpus": experiment.corpus.source.name,
        "size": size,
        "hardware": f"{times}{device}, {trainer.precision}",
    }
    if experiment.revision:
        marker["init_from_revision"] = experiment.revision
    write_json(folder.marker, marker | code_record(marker, resumed=bool(start and not start.of_another_run)))
    ranks = f", on {trainer.world_size} ranks" if trainer.world_size > 1 else ""
    log.info("Training %s on %s: %s%s", type(model).__name__, size, experiment.family.summary(model), ranks)
    log.info("Device: %s. Precision: %s", device, trainer.precision)
    log.info("Run folder: %s", folder.path)
    tokens = experiment.steps * len(store.train) / experiment.data.steps_per_epoch
    for name, epochs in epochs_of(store, tokens).items() if hasattr(store, "shares") else ():
        log.info(
            "Source %s: %.3g%% of the tokens, which reads it about %.3g time(s)",
            name,
            100 * store.shares[name],
            epochs,
        )
    if not len(store.val):
        log.warning("No text is held out, so there will be no val/nll. A higher data.val_fraction gives one.")
    for split, (repeated, rows) in store.repeated.items():
        if repeated:
            name = "validation" if split == "val" else split
            share = f"{repeated:,} of the {rows:,} {name} rows ({100 * repeated / rows:.1f}%)"
            log.warning("Training data repeats %s, which flatters their scores.", share)
    config, step = experiment.resolved_config(), start.step if start else 0
    with experiment.loggers.opened(trainer, folder, marker["id"], config, step):
        yield


def _take_best(experiment: Experiment, folder: RunFolder) -> None:
    """Give the model the weights and the validation scores of the best checkpoint."""
    if not is_whole(folder.best_checkpoint):
        log.warning("Warning: %s is damaged, so the model has the last weights.", folder.best_checkpoint)
        return
    best, model = read_checkpoint(folder.best_checkpoint), experiment.model
    model.load_state_dict(best["state_dict"])
    logged = experiment.loggers.history.rows.get(best["global_step"], {})
    scores = logged | best["callbacks"]["MetricsLog"]["scores"]
    model.scores.update({name: score for name, score in scores.items() if name.startswith("val/")})


def _conclude(experiment: Experiment, folder: RunFolder, trainer: Trainer) -> None:
    model, history = experiment.model, experiment.loggers.history
    shown = experiment.family.report_data(model.float().eval(), experiment.data)
    write_json(folder.examples, shown.examples)
    exhibits = {"map": embedding_map(shown.tokens, shown.vectors)} | shown.exhibits
    write_json(folder.exhibits, exhibits, indent=None)
    clock = Throughput.of(trainer)
    result = {"steps": trainer.global_step} | clock.totals()
    result["tokens_per_second"] = clock.tokens_per_second
    scores = history.latest() | model.scores
    result |= {name: score for name, score in scores.items() if name not in result and math.isfinite(score)}
    repeated = experiment.corpus.store.repeated.items()
    result |= {f"{split}/seen_in_training": count / rows for split, (count, rows) in repeated if count}
    if hasattr(store := experiment.corpus.store, "shares"):
        result |= {f"train/{name}/epochs": epochs for name, epochs in epochs_of(store, clock.tokens).items()}
    history.flush()
    write_json(folder.result, result)
    drop_inputs(folder.path)
    write_report([folder.path])
    tracked = shown.tokens[:_TRACKED_TOKENS], shown.vectors[:_TRACKED_TOKENS]
    for tracker in experiment.loggers.trackers:
        tracker.conclude(Findings(result, shown.examples, *tracked, folder.model))
