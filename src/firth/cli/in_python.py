"""`firth.train`: the command `firth train`, called from Python."""

import logging
import os
import secrets
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from signal import SIGINT
from typing import Any

import torch

from firth.cli.keywords import overrides_for
from firth.cli.spooling import Texts, is_location
from firth.cli.train import plan
from firth.core.errors import FirthError, Stopped
from firth.corpus.cache import cache_folder
from firth.corpus.locations import keep_in_cache
from firth.inference.loading import load
from firth.runs import run
from firth.runs.claiming import check_free
from firth.runs.config import Experiment
from firth.runs.launch.launcher import train_elsewhere
from firth.runs.launch.placement import leads
from firth.storage.folder import save

_QUIETENED = ("lightning", "lightning.pytorch", "lightning.fabric", "lightning.pytorch.callbacks")


def train(texts: Any = None, *overrides: str, **settings: Any) -> Any:
    """Train a model, and return it as `firth.load` would.

    `texts` holds a string or a list of tokens for each document, and is read once. It may also be a table or a
    path. `overrides` are as on the command line. A keyword is a group such as `model`, a top-level key such as
    `seed`, `epochs`, the last part of a key such as `dim`, or gensim's name for one. `init_from` may be a loaded
    model. A run folder is left only if `run_dir` is given.
    """
    if "corpus_file" in settings and not any(str(item).startswith("tokenizer=") for item in overrides):
        settings.setdefault("tokenizer", "whitespace")  # as gensim reads it
    for name in ("sentences", "corpus_file"):  # gensim's names
        texts = settings.pop(name, None) if texts is None else texts
    with tempfile.TemporaryDirectory(prefix="firth-") as folder, _process_as_it_was():
        scratch = Path(folder)
        given = None if texts is None or is_location(texts) else Texts(texts)
        spool = scratch / "texts.jsonl"
        if (source := settings.get("init_from")) is not None and not isinstance(source, str | os.PathLike):
            kept = settings.get("run_dir") or any(str(item).startswith("run_dir=") for item in overrides)
            settings["init_from"] = _in_a_folder(source, cache_folder() / "models" if kept else scratch)
        arguments = overrides_for(overrides, settings, spool if given else texts, bool(given and given.ready))
        jobs, sweep, _ = plan(arguments)
        if sweep is not None or not jobs:
            raise FirthError(
                "firth.train trains one model. For several, call it in a loop, or use firth train -m."
            )
        config = jobs[0].config
        if given:
            spool.touch()
            _check(config)  # before a generator is used up
            given.write(spool, config["data"])
            if config["run_dir"] is not None:  # a resume needs the text
                with spool.open("rb") as file:
                    config["data"] |= {"path": keep_in_cache(file), "format": "jsonl"}
        return _run(config, scratch)


def _check(config: dict[str, Any]) -> None:
    if (folder := Experiment(config, trust_code=True).run_dir) and leads():
        check_free(folder)


def _run(config: dict[str, Any], scratch: Path) -> Any:
    kept = config["run_dir"] is not None
    config = config if kept else config | {"run_dir": str(scratch / "run")}
    try:
        folder = train_elsewhere(config) or run.train(config)
    except Stopped as stop:
        if stop.signal == SIGINT:
            raise KeyboardInterrupt(
                str(stop) if kept else "With run_dir, a stopped run can be resumed."
            ) from None
        raise SystemExit(stop.status) from stop
    return load(folder.model, trust_code=True) if leads() else None


def _in_a_folder(model: Any, parent: Path) -> Path:
    """One of gensim's is converted first."""
    save(
        model if type(model).__module__.startswith("firth.") else load(model),
        path := parent / f"init_from-{secrets.token_hex(8)}",
    )
    return path


@contextmanager
def _process_as_it_was() -> Iterator[None]:
    """A run sets these for the whole process, which goes on afterwards."""
    with ExitStack() as undo:
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(torch.random.fork_rng(devices=[]))
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        for log in map(logging.getLogger, _QUIETENED):
            undo.callback(log.setLevel, log.level)
        yield
