"""Firth's entry points: `train`, `load` and `save`. The command line calls the same code."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from signal import SIGINT
from typing import Any

from firth.config.compose import Planned
from firth.config.keywords import ONE_MODEL, overrides_for
from firth.config.trust import Trust, classes_in
from firth.core import checks
from firth.core.errors import FirthError, Stopped
from firth.inference.loading import load
from firth.io.formats import read_json
from firth.io.private import temporary_folder
from firth.io.tables import Column
from firth.runs.claiming import check_free
from firth.runs.folder import RunFolder
from firth.runs.head_start import head_start
from firth.runs.launch.launcher import launch_distributed
from firth.runs.launch.placement import is_rank_zero
from firth.runs.planning import plan
from firth.runs.spooling import Texts, is_location
from firth.storage.folder import DESCRIPTION_FILE, save

__all__ = ["load", "run_job", "save", "train"]

TRUST = "--trust-code"
_QUIETENED = ("lightning", "lightning.pytorch", "lightning.fabric", "lightning.pytorch.callbacks")


def train(texts: Any = None, *overrides: str, trust_code: bool = False, **settings: Any) -> Any:
    """Train a model, and return it as `firth.load` would.

    Args:
        texts: An iterable with a string or a list of tokens for each document, a table, or a path. It is read once.
        overrides: Hydra overrides, as on the command line.
        trust_code: Whether the model in `init_from` may name classes that are in neither Firth nor the config.
        settings: Each keyword is a group such as `model`, a top-level key such as `seed`, `epochs`, the last part
            of a key such as `dim`, or gensim's name for a setting. `init_from` may be a loaded model.

    Nothing is left on disk unless `run_dir` is given. That folder holds the texts until the run has finished.
    """
    if "corpus_file" in settings and not any(str(item).startswith("tokenizer=") for item in overrides):
        settings.setdefault("tokenizer", "whitespace")  # as gensim reads it
    for name in ("sentences", "corpus_file"):  # gensim's names
        texts = settings.pop(name, None) if texts is None else texts
    trusted: Trust = checks.flag("trust_code", trust_code) or TRUST in overrides
    overrides = tuple(item for item in overrides if item != TRUST)
    with temporary_folder() as scratch, _restore_process_state():
        given = None if texts is None or is_location(texts) else Texts(texts)
        spool = scratch / "texts.jsonl"
        if (source := settings.get("init_from")) is not None and not isinstance(source, str | os.PathLike):
            folder = settings["init_from"] = scratch / "init_from"
            is_firth_model = type(source).__module__.startswith("firth.")
            save(source if is_firth_model else load(source), folder)  # `load` converts a gensim model
            trusted = trusted or classes_in(read_json(folder / DESCRIPTION_FILE))  # they are already imported
        arguments = overrides_for(overrides, settings, spool if given else texts, bool(given and given.ready))
        jobs, sweep = plan(arguments, trusted)
        if sweep is not None:
            raise FirthError(ONE_MODEL)
        if given:
            spool.touch()
            given.write(spool, _checked_columns(jobs[0]))  # checks the job before a generator is consumed
        return _run(jobs[0], scratch)


def run_job(job: Planned) -> RunFolder:
    """Train a job in this process, on new ranks or on a cluster, as its config says. Return its folder."""
    if folder := launch_distributed(job.config, job.trust_code):
        return folder
    with head_start(job.config):
        from firth.runs import run  # imports torch, which a process that only launches others does not need

        return run.train(job.config, job.trust_code)


def _checked_columns(job: Planned) -> list[Column]:
    """Check the job's settings, and return the columns that it reads."""
    from firth.runs.builder import Experiment

    experiment = Experiment(job.config, job.trust_code)
    if experiment.run_dir and is_rank_zero():
        check_free(experiment.run_dir)
    source: Any = experiment.corpus.source
    if (task := getattr(experiment.model, "task", None)) is not None:
        source.use_task(task if task != "auto" else "multilabel")  # this reads any classifier's columns
    return source.columns()


def _run(job: Planned, scratch: Path) -> Any:
    config, kept = job.config, job.config["run_dir"] is not None
    config = config if kept else config | {"run_dir": str(scratch / "run")}
    try:
        folder = run_job(job._replace(config=config))
    except Stopped as stop:
        if stop.signal == SIGINT:
            advice = str(stop) if kept else "With run_dir, a stopped run can be resumed."
            raise KeyboardInterrupt(advice) from None
        raise SystemExit(stop.status) from stop
    return load(folder.model, trust_code=True) if is_rank_zero() else None  # this call has just written it


@contextmanager
def _restore_process_state() -> Iterator[None]:
    """Restore the process-wide settings that a run changes, since the caller's program continues."""
    import torch

    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        for log in map(logging.getLogger, _QUIETENED):
            undo.callback(log.setLevel, log.level)
        yield
